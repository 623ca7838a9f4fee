"""The peers' environment. It sees this one's packages behind its own, so both sides run the same torch."""

import site
import sys
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from benchmark.process import run

# Without their dependencies, which pin other versions of ours and bring hub clients and speech synthesis.
PEERS = ("funasr==1.4.16", "espnet==202511")
# What their models, searches and FunASR's trainer do import.
SUPPORT = (
    "humanfriendly==10.1",
    "kaldiio==2.18.1",
    "librosa==0.11.0",
    "opt_einsum==3.4.0",
    "six==1.17.0",
    "tensorboardX==2.6.5",
    "torch_complex==0.4.4",
    "typeguard==4.8.0",
)
OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}


def _lacking(path: list[str]) -> bool:
    """pip leaves out a supporting package that this environment has, and this one may lose it later."""
    return not all(any(distributions(name=pin.split("==")[0], path=path)) for pin in SUPPORT + PEERS)


def peers_python(folder: Path) -> Path:
    """The interpreter of the environment in `folder`. Whatever it lacks is installed first."""
    python = folder / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    if not python.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run([sys.executable, "-m", "venv", folder], folder)
        ours = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (packages / "ours.pth").write_text(ours, encoding="utf-8")
    if _lacking([str(packages), *site.getsitepackages()]):
        print(f"Installing {' and '.join(PEERS)} in {folder}.", file=sys.stderr)
        install = [python, "-m", "pip", "install", "--disable-pip-version-check"]
        run([*install, *SUPPORT], folder)
        run([*install, "--no-deps", *PEERS], folder)
    return python
