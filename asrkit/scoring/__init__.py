"""Error rates of transcripts against references."""

from asrkit.scoring.rates import ErrorRate
from asrkit.scoring.report import Report, ScoreConfig, score
from asrkit.scoring.transcripts import read_transcripts

__all__ = ["ErrorRate", "Report", "ScoreConfig", "read_transcripts", "score"]
