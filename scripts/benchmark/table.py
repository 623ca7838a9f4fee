"""The Markdown table: a line for each system, with asrkit's set against the faster peer's."""

from dataclasses import dataclass

from benchmark.job import Result

HEADER = """\
| work | data | system | audio s/s: median (range) | against the faster peer | peak MiB (above imports) \
| memory against that peer | share of the matmul rate | |
|---|---|---|---|---|---|---|---|---|"""


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: dict[str, Result | None]  # None where a run failed
    peers: dict[str, Result | None]


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"


def _ratios(result: Result, peer: Result | None) -> tuple[str, str]:
    if peer is None:
        return "", ""
    memory = f"{result.peak / peer.peak:.0%}"
    if result.imports and peer.imports:
        memory += f" ({(result.peak - result.imports) / (peer.peak - peer.imports):.0%})"
    return f"**{result.speed / peer.speed:.2f}x**", memory


def _cells(result: Result | None, peer: Result | None, matmul: float) -> list[str]:
    if result is None:
        return ["failed", *[""] * 5]
    speed, peak = _number(result.speed), f"{result.peak:,.0f}"
    if len(result.speeds) > 1:
        speed += f" ({_number(min(result.speeds))} to {_number(max(result.speeds))})"
    if result.imports:
        peak += f" ({result.peak - result.imports:,.0f})"
    faster, memory = _ratios(result, peer)
    share = f"{result.flops * result.speed / matmul:.0%}" if result.flops else ""
    return [speed, faster, peak, memory, share, result.note]


def lines(comparison: Comparison, data: str, matmul: float) -> str:
    """There is no ratio if a peer failed, since it might have been the faster one."""
    peers = list(comparison.peers.values())
    faster = max(peers, key=lambda result: result.speed) if peers and all(peers) else None
    rows = [[name, *_cells(result, None, matmul)] for name, result in comparison.peers.items()]
    rows += [[name, *_cells(result, faster, matmul)] for name, result in comparison.ours.items()]
    titles = [[comparison.work, data]] + [["", ""]] * (len(rows) - 1)
    return "\n".join(f"| {' | '.join(title + row)} |" for title, row in zip(titles, rows, strict=True))
