import json
from pathlib import Path

import soundfile

DEMO = Path(__file__).parents[1] / "recipes" / "demo"
TRAIN, DEV, TEST = (
    [json.loads(line) for line in (DEMO / f"{split}.jsonl").read_bytes().splitlines()]
    for split in ("train", "dev", "test")
)
LM = (DEMO / "lm.txt").read_text(encoding="utf-8").split()


def values(key, rows):
    return {row[key] for row in rows}


def test_the_corpus_is_small_and_whole():
    assert sum(path.stat().st_size for path in DEMO.rglob("*")) <= 4_000_000
    for audio, end in {row["audio"]: row["end"] for row in TRAIN + DEV + TEST}.items():
        assert end <= soundfile.info(DEMO / audio).duration < end + 0.5


def test_dev_and_test_are_unseen():
    for key in ("text", "speaker"):
        assert len(values(key, TRAIN + DEV + TEST)) == sum(len(values(key, s)) for s in (TRAIN, DEV, TEST))
    assert values("text", DEV + TEST).isdisjoint(LM)


def test_only_the_lm_text_settles_some_homophones():
    train, test, lm = " ".join(values("text", TRAIN)), " ".join(values("text", TEST)), " ".join(LM)
    assert set(test + lm) <= set(train)
    pairings = [
        "坐地铁",
        "坐船",
        "做蛋糕",
        "做饺子",
        "在公园",
        "再来",
        "只鸟",
        "支牙刷",
        "棵白菜",
        "妹妹说她",
    ]
    assert all(pairing in lm and pairing not in train for pairing in pairings)
    assert sum(map(test.count, pairings)) >= 15
