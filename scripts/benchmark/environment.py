"""The peers' environment. It sees this one's packages behind its own, so both sides run the same torch."""

import site
import sys
import sysconfig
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


def peers_python(folder: Path) -> Path:
    """The interpreter of the environment in `folder`. Whatever it lacks is installed first."""
    python = folder / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    if not python.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run([sys.executable, "-m", "venv", folder], folder)
        ours = "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (packages / "ours.pth").write_text(ours, encoding="utf-8")
    if not all((packages / f"{pin.replace('==', '-')}.dist-info").exists() for pin in PEERS):
        print(f"Installing {' and '.join(PEERS)} in {folder}.", file=sys.stderr)
        install = [python, "-m", "pip", "install", "--disable-pip-version-check"]
        run([*install, *SUPPORT], folder)
        run([*install, "--no-deps", *PEERS], folder)  # Last: they mark the environment as whole.
    return python
