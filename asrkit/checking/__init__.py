"""`asrkit data check`: what corpora hold, and what is wrong with them."""

from asrkit.checking.findings import Findings
from asrkit.checking.inspect import check

__all__ = ["Findings", "check"]
