"""Audio with tags and no transcripts."""

import pytest
from tones import make_job, read_manifest, write_manifest

from asrkit import UserError

TAGS = ("objective=none", "objective.tag.field=event", "objective.tag.weight=1")


def test_only_a_model_that_transcribes_needs_text(corpus, tmp_path):
    for split in ("train", "dev"):
        rows = [row | {"text": ""} for row in read_manifest(corpus / f"{split}.jsonl")]
        write_manifest(tmp_path / f"{split}.jsonl", rows)
    job = make_job(tmp_path, *TAGS)
    assert list(job.network.spec.tags) == ["event"] and len(job.data.dataset) == 120
    with pytest.raises(UserError, match="no text to make tokens"):  # The cached tokenizer is not reused.
        make_job(tmp_path, "data.keep_empty=true")
