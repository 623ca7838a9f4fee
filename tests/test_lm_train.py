import argparse
import gzip
import json
import math
import os
import subprocess
import sys

import pytest
from lm_reference import kneser_ney, parse_arpa, sentence_scores, zipf_text

from asrkit.cli.lm import add_parser
from asrkit.errors import UserError
from asrkit.lm import load_lm, read_sentences, train_lm
from asrkit.lm.table import step
from asrkit.text import Normalizer, Tokenizer

TEXT = zipf_text(seed=0, sentences=600, words=300)
FOUR = [line.split() for line in ["a b c", "a b", "c", "b a b c"]]
TOKENIZER = Tokenizer(["<blank>", "<unk>", "▁", *"今天气很好雨"], Normalizer())


@pytest.fixture(autouse=True)
def in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    with open(name, "w", encoding="utf-8", newline="") as file:
        file.write(text)
    return name


def read(name):
    with open(name, encoding="utf-8") as file:
        return file.read()


def command(*words):
    parser = argparse.ArgumentParser()
    add_parser(parser.add_subparsers())
    args = parser.parse_args(["lm", *words])
    args.run(args)


@pytest.mark.parametrize("text", [TEXT, FOUR, [["a"]], [["a", "<unk>", "b"], ["<unk>", "a"]]])
@pytest.mark.parametrize("thresholds", [*([0] * k for k in range(1, 7)), [0, 0, 1, 1], [1, 2, 2], [0, 9999]])
def test_the_estimate_is_modified_kneser_ney(text, thresholds):
    order = len(thresholds)
    train_lm(text, "lm.arpa", order, thresholds[: thresholds.index(thresholds[-1]) + 1])
    ours, expected = parse_arpa(read("lm.arpa")), kneser_ney(text, order, thresholds)
    assert ours.keys() == expected.keys()
    assert max(abs(a - b) for gram in ours for a, b in zip(ours[gram], expected[gram], strict=True)) < 2e-6


@pytest.mark.parametrize(("text", "prune"), [(FOUR, ()), (TEXT, ()), (TEXT, (1, 1, 2))])
def test_probabilities_sum_to_one_in_every_context(text, prune):
    train_lm(text, "lm.arpa", 4, prune, vocabulary=["never"])
    lm = load_lm("lm.arpa")
    state = lm.table.start
    for word in lm.ids([word for sentence in text[:5] for word in sentence]).tolist():
        total = sum(math.exp(step(lm.table, state, other)[0]) for other in range(len(lm.words)))
        assert total == pytest.approx(1, abs=1e-5)
        _, state = step(lm.table, state, word)


def test_a_large_model_is_whole_and_compact():
    text = [*zipf_text(seed=1, sentences=12_000, words=2000), ["long" * 300_000]]
    made = train_lm(text, "lm.arpa", 5)
    model, lm = parse_arpa(read("lm.arpa")), load_lm("lm.arpa")
    assert sum(made.ngrams) == len(model)
    assert lm.table.cells.nbytes <= 24 * len(model)
    for sentence in text[::200] + TEXT[:50]:
        assert lm.token_scores(sentence) == pytest.approx(sentence_scores(model, 5, sentence), abs=1e-5)


def test_gzip_holds_the_same_model():
    train_lm(TEXT, "lm.arpa", 3)
    train_lm(TEXT, "lm.arpa.gz", 3)
    with gzip.open("lm.arpa.gz", "rt") as file:
        assert file.read() == read("lm.arpa")


@pytest.mark.parametrize(
    ("text", "order", "prune", "message"),
    [
        (FOUR, 0, (), "order from 1 to 6"),
        (FOUR, 7, (), "order from 1 to 6"),
        (FOUR, 3, (0, 2, 1), "never fall"),
        (FOUR, 3, (-1,), "0 or more"),
        (FOUR, 2, (0, 0, 1), "at most 2"),
        ([[]], 3, (), "no text"),
        ([["a", "</s>", "b"]], 3, (), "cannot be words"),
        ([["a b"]], 3, (), "cannot be a word"),
        ([["a", "<unk>", "<UNK>"]], 3, (), "over half"),
    ],
)
def test_a_refusal_keeps_the_old_model(text, order, prune, message):
    with pytest.raises(UserError, match=message):
        train_lm(text, write("lm.arpa", "old"), order, prune)
    assert read("lm.arpa") == "old"


LINES = [["今天", "天气"], ["很\u3000好"], ["今天", "Rain", "3"]]
FILES = {
    "plain.txt": "今天 天气\n很\u3000好\n今天 Rain 3",
    "untidy.txt": "\ufeff 今天\t天气 \r\n\r\n很\u3000好\r\n今天  Rain 3\r\n",
    "marked.txt": "<s> 今天 天气 </s>\n<s> </s>\n<s> 很\u3000好\n今天 Rain 3 </s>\n",
    "prose.text": "今天 天气\n很\u3000好\n今天 Rain 3\n",
    "text": "a 今天 天气\nb\t很\u3000好\nsilent\nc 今天 Rain 3\n",
    "repeated.text": "u1\xa0今天 天气\nu1\u3000很\u3000好\nu2 今天 Rain 3\n",
    "transcript.txt": "BAC009S1 今天 天气\nBAC009S2 很\u3000好\nBAC009S3 今天 Rain 3\n",
    "m.jsonl": '{"id": "a", "text": "今天\\n天气"}\n{"text": "很\u3000好"}\n{"text": "今天 Rain 3"}\n',
    "train.tsv": "path\tsentence\n1.mp3\t今天 天气\n2.mp3\t很\u3000好\n3.mp3\t今天 Rain 3\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_sentences(name):
    assert list(read_sentences([write(name, FILES[name])])) == LINES


@pytest.mark.parametrize(
    ("name", "text"),
    [("text", "今天\n天气\n很好\n"), ("a.txt", "007 is here\n"), ("a.txt", "a b\nc d\ne f\n")],
)
def test_first_words_are_not_taken_for_ids(name, text):
    assert list(read_sentences([write(name, text)])) == [line.split() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "a\n<s> a </s> <s> b </s>\n", "a.txt:2: <s> or </s> inside"),
        ("a.txt", "\n \n", "holds no text"),
        ("a.jsonl", '{"text": "a"}\n{"txt": "b"}\n', 'a.jsonl:2: no "text"'),
        ("a.csv", "id,text\n1,a\n", "one sentence a line"),
    ],
)
def test_bad_text_is_named(name, text, message):
    with pytest.raises(UserError, match=message):
        list(read_sentences([write(name, text)]))


def test_train_and_score_in_words(capsys):
    write("a.txt", "".join(" ".join(sentence) + "\n" for sentence in TEXT))
    command("train", "a.txt", "-o", "lm.arpa", "--order", "3", "--prune", "0", "1")
    capsys.readouterr()
    command("score", "lm.arpa", write("b.txt", "w0 w1 new\nw2\n"), "--json")
    model = kneser_ney(TEXT, 3, [0, 1, 1])
    total = sum(sentence_scores(model, 3, ["w0", "w1", "new"]) + sentence_scores(model, 3, ["w2"]))
    expected = {"log10_prob": total / math.log(10), "perplexity": math.exp(-total / 6)}
    expected |= {"sentences": 2, "tokens": 6, "oov": 1}
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, rel=1e-5)


def test_train_and_score_in_a_models_tokens(capsys):
    TOKENIZER.save("run/model")
    write("run/model/model.safetensors", "")
    write("a.txt", "今天 天气，很好！\n明天很好\n后天很好\n昨天很冷\n")
    assert list(read_sentences(["a.txt"], TOKENIZER))[:2] == [[*"今天天气很好"], ["<unk>", *"天很好"]]
    command("train", "a.txt", "-o", "lm.arpa", "--model", "run")
    lm = load_lm("lm.arpa")
    assert sorted(lm.words) == sorted(["<s>", "</s>", *TOKENIZER.tokens[1:]])
    assert lm.score("雨天") < lm.score("阴天")  # A token that the text lacks does not inherit <unk>'s counts.
    capsys.readouterr()
    command("score", "lm.arpa", "a.txt", "--model", "run", "--json")
    result = json.loads(capsys.readouterr().out)
    assert (result["tokens"], result["oov"]) == (22, 4)


def test_the_output_replaces_only_an_older_model(tmp_path):
    write("a.txt", "a b\n")
    (tmp_path / "link").symlink_to("a.txt")
    for output, message in [("link", "an input"), (write("b.txt", "c\n"), "not an ARPA"), ("no/x", "folder")]:
        with pytest.raises(UserError, match=message):
            command("train", "a.txt", "-o", output)
    assert (read("a.txt"), read("b.txt")) == ("a b\n", "c\n")
    command("train", "a.txt", "-o", "lm.arpa")
    command("train", "b.txt", "-o", "lm.arpa")
    assert load_lm("lm.arpa").words == ["<unk>", "<s>", "</s>", "c"]


def test_the_output_goes_through_a_link_and_never_replaces_a_pipe(tmp_path):
    (tmp_path / "link").symlink_to(write("lm.arpa", "old"))
    train_lm(FOUR, "link", 2)
    assert read("lm.arpa").startswith("\\data")
    os.mkfifo("pipe")
    with pytest.raises(UserError, match="regular file"):
        train_lm(FOUR, "pipe", 2)


def test_the_parser_needs_no_numpy_and_models_need_no_torch():
    code = "import sys, asrkit.cli.lm; assert 'numpy' not in sys.modules\n"
    code += "import asrkit.lm; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
