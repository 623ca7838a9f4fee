import json
import random
from functools import cache

import jiwer
import numpy as np
import pytest

from asrkit.errors import UserError
from asrkit.scoring import ScoreConfig, read_transcripts, score
from asrkit.text import Normalizer


@cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))


def sentences(seed, words, count=200):
    rng = random.Random(seed)
    return [tuple(rng.choices(words, k=rng.randint(1, 8))) for _ in range(count)]


def test_counts_equal_jiwers():
    refs, hyps = ([" ".join(s) for s in sentences(seed, ["a", "ab", "bc", "cab"])] for seed in (0, 1))
    report = score(refs, hyps, ScoreConfig(count_spaces=True))
    for ours, process in ((report.wer, jiwer.process_words), (report.cer, jiwer.process_characters)):
        theirs = process(refs, hyps)
        for kind in ("substitutions", "deletions", "insertions"):
            assert getattr(ours, kind) == getattr(theirs, kind)
    assert report.wer.rate == pytest.approx(jiwer.wer(refs, hyps))


def test_mixed_text_equals_brute_force():
    refs, hyps = (sentences(seed, ["你", "好", "ok", "no"]) for seed in (0, 1))
    report = score([" ".join(s) for s in refs], [" ".join(s) for s in hyps])
    assert report.mer.errors == sum(map(distance, refs, hyps))
    assert report.cer.errors == sum(map(distance, map("".join, refs), map("".join, hyps)))


@pytest.mark.parametrize(
    ("ref", "hyp", "cer", "mer"),
    [
        ("今天 天气 很好", "今天天气很好", 0, 0),
        ("打开 wifi", "打开wifi", 0, 0),
        ("打开 wifi", "打开 wife", 1 / 6, 1 / 3),
        ("3.5", "35", 1 / 3, 1),
        ("你好", "你<unk>", 1 / 2, 1 / 2),
        ("a b", "ab", 0, 1),
    ],
)
def test_known_rates(ref, hyp, cer, mer):
    report = score(ref, hyp)
    assert (report.cer.rate, report.mer.rate) == (cer, mer)


def test_the_given_normalizer_is_used():
    assert score("Hi.", "hi", normalizer=Normalizer(lowercase=False, punctuation=True)).cer.errors == 2


def test_missing_extra_and_empty():
    report = score({"u1": "a b", "u2": "c d e", "u3": ""}, {"u3": "x", "u1": "a b", "u9": "y"})
    assert (report.wer.total, report.wer.deletions, report.wer.insertions) == (5, 3, 1)
    assert "counted as deletions: 1 (u2)" in str(report) and "not scored: 1 (u9)" in str(report)
    result = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert (result["utterances"], result["missing"], result["extra"]) == (3, ["u2"], ["u9"])
    assert all({"rate", "errors", "total", "ci95"} <= set(result[name]) for name in ("cer", "wer", "mer"))


def test_interval_equals_a_plain_bootstrap_in_any_order():
    refs, hyps = (sentences(seed, "ab", 300) for seed in (0, 1))
    errors, lengths = np.array(list(map(distance, refs, hyps))), np.array(list(map(len, refs)))
    draws = np.random.default_rng(1).integers(300, size=(5000, 300))
    expected = np.quantile(errors[draws].sum(1) / lengths[draws].sum(1), [0.025, 0.975])
    refs, hyps = list(map("".join, refs)), list(map("".join, hyps))
    assert score(refs, hyps).cer.ci95 == pytest.approx(expected, abs=0.06 * np.ptp(expected))
    assert score(refs, hyps) == score(refs[::-1], hyps[::-1])


@pytest.mark.parametrize(
    ("refs", "hyps", "cause"),
    [
        ([], [], "no reference"),
        (["", "。"], ["a", ""], "every reference is empty"),
        (["a", "b"], ["a"], "2 references but 1"),
        ({"a": "x"}, {"b": "x"}, "no id in common"),
        ({"a": "x"}, ["x"], "alike"),
        ("ab", ["a", "b"], "alike"),
        (["a"], [None], "NoneType"),
    ],
)
def test_refused_input(refs, hyps, cause):
    with pytest.raises(UserError, match=cause):
        score(refs, hyps)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text", "007 你好\u2028a\n2\n"),
        ("a.txt", "\ufeff# run 1\r\n007\t你好\u2028a\r\n\r\n2 \r\n"),
        ("a.csv", "ID\tText\n007\t你好\u2028a\n2\t\n"),
        ("a.csv", 'My results\nn;Hyp;Utt\n1;"你好\u2028a";007\n;;\n2;;"2"\n'),
        ("a.txt", '{"id": "007", "text": "你好\u2028a"}\n{"id": 2, "text": ""}'),
        ("test.tsv", "path\tsentence\n007.mp3\t你好\u2028a\n2.mp3\t\n"),
    ],
)
def test_formats(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert read_transcripts(tmp_path / name) == {"007": "你好\u2028a", "2": ""}


def test_an4_references(tmp_path):
    (tmp_path / "a.fileids").write_text("fash/an1-fash-b\n")
    (tmp_path / "a.transcription").write_text("<s> YES </s> (an1-fash-b)\n")
    assert read_transcripts(tmp_path / "a.transcription") == {"an1-fash-b": "YES"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a x\na y", ":2: the id a is used twice"),
        ('{"id": "a"}', ":1: no id or no text"),
        ('{"id": "a", "text": "x"}\n{"id', ":2: not JSON"),
        ("a\ta.wav\tx", "two columns"),
        ("My results\nid text\na x", ":2: a header"),
        ("My results\na\tx", "title"),
        ("id,ref,hyp\na,x,y", "two columns of ids or of texts"),
        ("id,text\na,x,y", ":2: 3 cells under 2"),
        ("a;x y", "; in the id"),
        ("\n", "no transcripts"),
    ],
)
def test_refused_files(content, cause, tmp_path):
    (tmp_path / "text").write_text(content)
    with pytest.raises(UserError, match=cause):
        read_transcripts(tmp_path / "text")
