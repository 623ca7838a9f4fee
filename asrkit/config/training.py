"""The `optim` and `train` keys. `None` means "chosen from the data"."""

from dataclasses import dataclass, field

from asrkit.config.checks import TINY, check_choice, check_range
from asrkit.errors import UserError


@dataclass
class GroupConfig:
    modules: list[str] = field(default_factory=list)  # Empty: the module named like the group.
    lr_scale: float = 1.0
    weight_decay: float | None = None
    freeze: float = 0.0  # the fraction of the run


@dataclass
class OptimConfig:
    name: str = "muon"
    lr: float | None = None
    weight_decay: float = 0.1
    clip: float = 5.0
    warmup: float = 0.05
    decay: float = 0.6
    shape: str = "linear"
    share_sounds: bool = True  # whether Han characters learn from those that sound like them
    groups: dict[str, GroupConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("optim.name", self.name, ("muon", "adamw"))
        check_choice("optim.shape", self.shape, ("linear", "cosine"))
        check_range("optim", self, "lr weight_decay clip", 0)
        check_range("optim", self, "warmup decay", 0, 1)
        for name, group in self.groups.items():
            check_range(f"optim.groups.{name}", group, "lr_scale weight_decay", 0)
            check_range(f"optim.groups.{name}", group, "freeze", 0, 1)


@dataclass
class TrainConfig:
    epochs: int | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_seconds: float | None = None
    accumulate: int = 1
    average: float = 0.05
    validations: int = 10
    log_every: int = 20
    diagnose_every: int = 200
    precision: str | None = None
    ranks: str = "1"  # processes to start on this machine: a number, or "all" for one on each GPU
    workers: int | None = None  # threads that load audio, in each rank
    recompute: bool = False
    compile: str | None = None
    checkpoint_minutes: float = 10.0

    def __post_init__(self) -> None:
        check_range("train", self, "epochs steps accumulate validations log_every", 1)
        check_range("train", self, "minutes batch_seconds", TINY)
        check_range("train", self, "average", 0, 1)
        check_range("train", self, "diagnose_every checkpoint_minutes", 0)
        check_range("train", self, "workers", 1, 256)
        if self.ranks != "all" and not (self.ranks.isdecimal() and 1 <= int(self.ranks) <= 256):
            raise UserError(f"train.ranks={self.ranks}: give all, or a number from 1 to 256")
        self.compile = self.compile and self.compile.lower()  # A boolean arrives as "True" or "False".
        check_choice("train.compile", self.compile, ("false", "true", "graphs"))
        check_choice("train.precision", self.precision, ("fp32", "bf16", "fp16"))
        if sum(budget is not None for budget in (self.epochs, self.steps, self.minutes)) > 1:
            raise UserError("give only one of train.epochs, train.steps and train.minutes")
