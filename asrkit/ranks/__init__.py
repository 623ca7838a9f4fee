"""The processes of one distributed command. With a single process, all of this costs nothing."""

from asrkit.ranks.join import joined
from asrkit.ranks.team import RankLost, add, add_tensors, apart, first, gather, in_order, mine, rank, size

__all__ = [
    "RankLost",
    "add",
    "add_tensors",
    "apart",
    "first",
    "gather",
    "in_order",
    "joined",
    "mine",
    "rank",
    "size",
]
