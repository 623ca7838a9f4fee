"""The shipped demo, from a built wheel outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tones import read_manifest

import asrkit

ROOT = Path(__file__).parents[1]
HOMOPHONES = ["坐做", "在再", "只支", "棵颗", "他她"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    command = [
        sys.executable,
        "-m",
        "asrkit",
        "train",
        "recipe=demo",
        "train.steps=1000",
        "run_dir=run",
        "device=cpu",
    ]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder / "site")}, check=True)
    return folder / "run"


def test_the_wheel_trains_its_own_demo(demo):
    assert str(demo.parent / "site/asrkit/recipes/demo") in (demo / "config.yaml").read_text(encoding="utf-8")
    assert json.loads((demo / "results.json").read_text(encoding="utf-8"))["cer"]["rate"] <= 0.10


@pytest.mark.parametrize("method", ["ctc", "attention", "paraformer"])
def test_fusion_mends_homophones(demo, method):
    """A homophone error is one that vanishes when both spellings are written alike.

    The weights are given, so that the tuner's luck on a small dev set plays no part.
    """
    alike = str.maketrans({second: first for first, second in HOMOPHONES})
    references = [row["text"] for row in read_manifest(ROOT / "recipes/demo/test.jsonl")]

    def homophone_errors(*overrides):
        result = asrkit.load(demo, [f"decode.method={method}", *overrides]).evaluate(ROOT / "recipes/demo")
        by_sound = asrkit.score(
            *([text.translate(alike) for text in texts] for texts in (references, result.texts))
        )
        return result.report.cer.errors - by_sound.cer.errors

    without = homophone_errors("decode.lm=null")
    fused = homophone_errors("decode.lm_weight=0.45", "decode.bonus=1.5")
    print(f"{method}: {without} homophone errors without the LM, {fused} with it")
    assert fused < without
