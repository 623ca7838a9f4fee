"""Parakeet in asrkit beside `transformers`, in fp32 on real speech: outputs and time."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCTC, AutoProcessor

import asrkit
from asrkit.data.audio import SAMPLE_RATE, audio_files, load_audio
from asrkit.decode.encoded import encode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path, help="a folder of English clips")
    parser.add_argument("--model", default="nvidia/parakeet-ctc-0.6b")
    parser.add_argument("--clips", type=int, default=50)
    parser.add_argument(
        "--batch", type=int, default=1, help="clips a batch for transformers, sorted by length"
    )
    args = parser.parse_args()
    files = audio_files(args.audio)
    waves = sorted((load_audio(file) for file in files[:: len(files) // args.clips][: args.clips]), key=len)
    ours = asrkit.load(args.model, ["device=cpu", "decode.beam=1"])
    processor = AutoProcessor.from_pretrained(args.model)
    theirs = AutoModelForCTC.from_pretrained(args.model, dtype=torch.float32).eval()
    columns = [
        theirs.config.pad_token_id,
        *processor.tokenizer.convert_tokens_to_ids(ours.tokenizer.tokens[1:]),
    ]

    @torch.inference_mode()
    def reference(some):
        for first in range(0, len(some), args.batch):
            inputs = processor(
                some[first : first + args.batch], sampling_rate=SAMPLE_RATE, return_tensors="pt"
            )
            lengths = -(-inputs["attention_mask"].sum(1) // 8)
            for logits, length in zip(theirs(**inputs.to(theirs.dtype)).logits, lengths, strict=True):
                text = processor.batch_decode(logits[None, :length].argmax(-1), skip_special_tokens=True)[0]
                yield logits[:length].log_softmax(-1)[:, columns].numpy(), text

    @torch.inference_mode()
    def own(some):
        found = {}
        for batch in encode(ours.network, some, ours.config.decode.batch_seconds):
            texts = [ours.tokenizer.decode(best[0].tokens) for best in batch.search(ours.search)]
            pairs = zip(batch.encoder_frames.layout.split(batch.ctc), texts, strict=True)
            found |= zip(batch.indices, pairs, strict=True)
        return [found[index] for index in range(len(some))]

    results, seconds = [], sum(map(len, waves)) / SAMPLE_RATE
    for name, run in (("asrkit", own), ("transformers", reference)):
        list(run(waves[:1]))
        began = time.perf_counter()
        results.append(list(run(waves)))
        print(f"{name}: real-time factor {(time.perf_counter() - began) / seconds:.3f} on {seconds:.0f} s")
    pairs = list(zip(*results, strict=True))
    gaps = [np.abs(mine[0] - other[0]).max(1) for mine, other in pairs]
    frames = np.concatenate(gaps)
    print(
        f"largest difference in a frame's log-probabilities: median {np.median(frames):.1e}, "
        f"worst {frames.max():.1e}; over 1e-3 in {(frames > 1e-3).sum()} of {len(frames)} frames"
    )
    print(f"equal transcripts: {sum(a[1] == b[1] for a, b in pairs)} of {len(pairs)}")
    worst = int(np.argmax([gap.max() for gap in gaps]))
    theirs.double()
    exact = next(reference([waves[worst]]))[0]
    for name, found in zip(("asrkit", "transformers"), pairs[worst], strict=True):
        print(f"worst clip, {name} against transformers in float64: {np.abs(found[0] - exact).max():.1e}")


if __name__ == "__main__":
    main()
