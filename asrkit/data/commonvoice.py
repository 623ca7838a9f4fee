"""Mozilla Common Voice: one TSV file per split, beside a folder `clips`."""

from collections.abc import Iterator
from pathlib import Path

from asrkit.data.manifest import Utterance
from asrkit.errors import UserError
from asrkit.files import read_lines


def read_commonvoice(path: Path) -> Iterator[Utterance]:
    """The rows of a TSV file, by column name. Quotes are text: a sentence may start with a lone one."""
    clips = path.absolute().parent / "clips"
    header: list[str] = []
    for number, line in read_lines(path):
        cells = [cell.strip() for cell in line.split("\t")]
        names = [cell.lower().replace(" ", "_") for cell in cells]
        if "path" in names and "sentence" in names:  # Files joined end to end repeat their header.
            header = names
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise UserError(f"{path}:{number}: two columns are named {twice[0]}; remove one")
        elif header:
            yield _utterance(header, cells, clips, f"{path}:{number}")
    if not header:
        raise UserError(f"{path}: no header with the columns path and sentence; use tabs, and no quotes")


def _utterance(header: list[str], cells: list[str], clips: Path, origin: str) -> Utterance:
    row = dict(zip(header, cells, strict=False))  # Editors trim the tabs of empty last cells.
    if "sentence" not in row or any(cells[len(header) :]):
        raise UserError(f"{origin}: {len(cells)} cells under {len(header)} columns; check this row's tabs")
    if len(cells) < len(header) and cells[-1].startswith('"') and cells[-1].count('"') % 2:
        raise UserError(f"{origin}: a quoted cell runs on to the next line; remove the line break")
    if not row.get("path"):
        raise UserError(f"{origin}: the path is empty; fill it in or remove the row")
    audio, text, speaker = clips / row.pop("path"), row.pop("sentence"), row.pop("client_id", None)
    tags = {name: cell for name, cell in row.items() if name and cell}
    return Utterance(audio.stem, audio, text, speaker=speaker or None, tags=tags, origin=origin)
