"""ESPnet's side: the model and the search that its `asr_train` and `Speech2Text` build."""

import torch
from espnet.nets.batch_beam_search import BatchBeamSearch
from espnet.nets.scorers.ctc import CTCPrefixScorer
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.asr.specaug.specaug import SpecAug

from benchmark.corpora import Clip
from benchmark.job import BEAM, CTC_WEIGHT, Job, Result
from benchmark.measure import peak_memory
from benchmark.outputs import NEVER, script_ctc, tokens_per_frame
from benchmark.peer import SUBSAMPLING, padded, read, time_decoding, time_search, time_steps
from benchmark.recipe import BASE, LOSS, SPECAUG


def _build(job: Job, frontend: DefaultFrontend | None) -> ESPnetASRModel:
    tokens = ["<blank>", "<unk>", *job.corpus.characters, "<sos/eos>"]
    return ESPnetASRModel(
        len(tokens),
        tokens,
        frontend=frontend,
        specaug=SpecAug(**SPECAUG),
        encoder=ConformerEncoder(80, rel_pos_type="latest", **BASE.encoder),
        decoder=TransformerDecoder(len(tokens), BASE.dim, **BASE.decoder),
        ctc=CTC(len(tokens), BASE.dim),
        **dict.fromkeys(("normalize", "preencoder", "postencoder", "joint_network")),
        **LOSS,
    )


def step(job: Job) -> Result:
    imports = peak_memory(job.device)
    return time_steps(job, _build(job, None), imports)


@torch.no_grad()
def decode(job: Job) -> Result:
    imports = peak_memory(job.device)
    # Its default hop of 8 ms would give it a quarter more frames than the others have.
    model = _build(job, DefaultFrontend(win_length=400, hop_length=160)).to(job.device).eval()
    script_ctc(model.ctc.ctc_lo, tokens_per_frame(job, SUBSAMPLING))
    model.decoder.output_layer.bias[[model.blank_id, 1, model.eos]] = NEVER
    beams = BatchBeamSearch(
        scorers={"decoder": model.decoder, "ctc": CTCPrefixScorer(model.ctc, model.eos)},
        weights={"decoder": 1 - CTC_WEIGHT, "ctc": CTC_WEIGHT},
        beam_size=BEAM,
        vocab_size=model.vocab_size,
        sos=model.sos,
        eos=model.eos,
        pre_beam_score_key="full",
    )

    def encode(batch: list[Clip]) -> tuple[torch.Tensor, torch.Tensor]:
        return model.encode(*(part.to(job.device) for part in padded([read(clip) for clip in batch])))

    def spell(tokens: torch.Tensor) -> str:
        return "".join(model.token_list[token] for token in tokens.tolist() if token != model.blank_id)

    def greedy(batch: list[Clip]) -> list[str]:
        """`Speech2Text` takes one file at a time; this is its model on a whole batch."""
        frames, lengths = encode(batch)
        paths = zip(model.ctc.argmax(frames).cpu(), lengths.tolist(), strict=True)
        return [spell(path[:length].unique_consecutive()) for path, length in paths]

    def search(clip: Clip, tokens: int) -> str:
        return spell(beams(encode([clip])[0][0], maxlenratio=-tokens)[0].yseq[1:-1])

    if job.method == "attention":
        return time_search(job, search, imports)
    return time_decoding(job, greedy, imports)
