"""An exported model, in fp32 and int8, beside PyTorch: greedy transcripts, CER and speed on a test set."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import asrkit
from asrkit.data.audio import SAMPLE_RATE, load_audio
from asrkit.data.corpora import read_corpus
from asrkit.decode.encoded import encode
from asrkit.exporting.example import Model

LENGTHS = (0.1, 0.3, 1, 3, 10, 30, 60)  # seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    rows = list(read_corpus(args.data))
    clips = [load_audio(one.audio, one.start, one.end) for one in rows]
    joined = np.concatenate(clips)
    cuts = [joined[SAMPLE_RATE : round((1 + seconds) * SAMPLE_RATE)] for seconds in LENGTHS]
    with tempfile.TemporaryDirectory() as scratch:
        folders = {
            kind: asrkit.export(args.model, Path(scratch, kind), kind == "int8") for kind in ("fp32", "int8")
        }
        for head in [one for one in ("ctc", "paraformer") if (folders["fp32"] / f"{one}.onnx").exists()]:
            ours = asrkit.load(args.model, {"decode.method": head, "decode.beam": 1, "device": "cpu"})
            object.__setattr__(ours.network.spec, "longest_seconds", max(LENGTHS))  # Whole, as ONNX hears it.

            def pytorch(some, ours=ours):
                return [
                    ours.tokenizer.decode(
                        next(encode(ours.network, some, 100)).search(ours.search)[0][0].tokens
                    )
                ]

            runs = {"PyTorch": pytorch} | {kind: Model(one, head).transcribe for kind, one in folders.items()}
            expected = None
            for name, run in runs.items():
                by_length, began = [run([cut])[0] for cut in cuts], time.perf_counter()
                texts = [run([clip])[0] for clip in clips]
                factor = (time.perf_counter() - began) * SAMPLE_RATE / len(joined)
                found = [ours.tokenizer.normalizer(text) for text in (*by_length, *texts)]
                same = np.equal(found, expected := expected or found)
                files = (
                    folders[name].glob("*.onnx*") if name in folders else [ours.folder / "model.safetensors"]
                )
                size = sum(file.stat().st_size for file in files) / 1e6
                print(
                    f"{head}, {name}: CER {asrkit.score([one.text for one in rows], texts).cer.rate:.2%}, "
                    f"real-time factor {factor:.5f} one by one, {size:.1f} MB; "
                    f"PyTorch's text at {same[: len(cuts)].sum()} of {len(cuts)} lengths "
                    f"and in {same[len(cuts) :].sum()} of {len(clips)} utterances"
                )


if __name__ == "__main__":
    main()
