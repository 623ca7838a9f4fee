"""One training step of the 46M CTC/attention Conformer: asrkit beside FunASR, taking turns in one process.

Needs `funasr`, in an environment of its own. The audio is noise, since speed depends only on the sizes. Each
step has new lengths, as in real training. asrkit's time includes features and SpecAugment; FunASR, which
computes features in its data loader, is handed them ready and masks nothing. Both get asrkit's
allocator setting.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

from asrkit.config.compose import compose
from asrkit.model.device import keep_freed_memory
from asrkit.training.corpora import load_corpora
from asrkit.training.prepare import prepare

TOKENS = 4233


def corpus(folder, utterances):
    """Clips of 3.5 to 5.5 s at AISHELL-1's 3.2 characters a second, that use every one of its tokens."""
    rng = np.random.default_rng(0)
    soundfile.write(folder / "noise.wav", rng.normal(0, 0.1, 16000 * 60), 16000)
    lines, used = [], 0
    for number in range(utterances):
        seconds, start = rng.uniform(3.5, 5.5), rng.uniform(0, 50)
        text = "".join(chr(0x4E00 + (used + i) % (TOKENS - 3)) for i in range(round(3.2 * seconds)))
        used += len(text)
        lines.append(
            {"id": number, "audio": "noise.wav", "start": start, "end": start + seconds, "text": text}
        )
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder / "data.jsonl"


def funasr_model():
    """The sizes of FunASR's AISHELL-1 Conformer recipe."""
    from funasr.models.conformer.model import Conformer

    sizes = {"attention_heads": 4, "linear_units": 2048, "dropout_rate": 0.1, "positional_dropout_rate": 0.1}
    encoder = {"output_size": 256, "num_blocks": 12, "macaron_style": True, "use_cnn_module": True}
    return Conformer(
        encoder="ConformerEncoder",
        encoder_conf=sizes | encoder | {"cnn_module_kernel": 15},
        decoder="TransformerDecoder",
        decoder_conf=sizes | {"num_blocks": 6},
        ctc_weight=0.3,
        lsm_weight=0.1,
        vocab_size=TOKENS,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=36)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        data = corpus(Path(folder), 400)
        settings = (
            "model=base objective=hybrid optim=adamw model.subsampling=4 augment.speed=0 train.precision=fp32"
        )
        given = [f"data.train={data}", f"data.dev={data}", f"train.batch_seconds={args.seconds}"]
        config = compose([*settings.split(), *given, f"device={args.device}"])
        job = prepare(config, load_corpora(config.data, 0))
    peer = funasr_model().to(args.device).train()
    peer_optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, fused=True)

    def ours(batch):
        job.stepper.optimizer.schedule(0.01)
        job.stepper.backward(batch, 0.5)
        job.stepper.optimizer.step()

    def theirs(inputs):
        peer_optimizer.zero_grad()
        peer(*inputs)[0].backward()
        float(torch.nn.utils.clip_grad_norm_(peer.parameters(), 5.0))
        peer_optimizer.step()

    def padded(batch):
        features = job.network.features([one.wave for one in batch])
        tokens = [torch.tensor(one.tokens) for one in batch]
        text = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=-1)
        speech = features.layout.pad(job.network.features.normalise(features.values))
        parts = speech, features.layout.lengths, text, torch.tensor([len(one) for one in tokens])
        return [part.to(args.device) for part in parts]

    speeds = {ours: [], theirs: []}
    for _, update in zip(range(args.steps + 2), job.plan.updates(), strict=False):
        batch = job.loader.load(update)
        for step, inputs in ((ours, batch), (theirs, padded(batch))):
            began = time.perf_counter()
            step(inputs)
            if args.device != "cpu":
                torch.cuda.synchronize()
            speeds[step].append(sum(one.seconds for one in batch) / (time.perf_counter() - began))
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads, fp32")
    medians = []
    for name, step, model in (("asrkit", ours, job.network), ("FunASR", theirs, peer)):
        timed, size = speeds[step][2:], sum(one.numel() for one in model.parameters()) / 1e6
        medians.append(statistics.median(timed))
        print(f"{name}: {size:.1f}M, {medians[-1]:.1f} audio s/s ({min(timed):.1f} to {max(timed):.1f})")
    print(f"ratio of the medians: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
