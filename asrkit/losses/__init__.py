"""Loss terms and their combiner. A plug-in needs only the names exported here."""

from asrkit.data.batch import Batch
from asrkit.losses.outputs import Outputs
from asrkit.losses.term import Setup, Term

__all__ = ["Batch", "Outputs", "Setup", "Term"]
