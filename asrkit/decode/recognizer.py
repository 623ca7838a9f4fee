"""A trained model, ready to transcribe."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from asrkit.config.schema import InferenceConfig
from asrkit.data.audio import SAMPLE_RATE, conform, load_audio
from asrkit.data.dataset import Dataset
from asrkit.decode.encoded import Encoded, encode
from asrkit.decode.evaluation import Evaluation, evaluate, load_scored, waves
from asrkit.decode.settings import Tuned, lm_path, resolve
from asrkit.decode.transcript import Collector, TagCollector, Transcript
from asrkit.errors import UserError
from asrkit.files import model_dir
from asrkit.model.device import choose_device
from asrkit.model.folder import load_model
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.decode.fusion import Fusion

PathLike = str | os.PathLike[str]
Samples = np.ndarray | torch.Tensor
Audio = PathLike | Samples | tuple[Samples, int]


def build_fusion(tokenizer: Tokenizer, lm: Path | None, hotwords: str | None) -> "Fusion":
    from asrkit.decode.fusion import Fusion
    from asrkit.lm import load_lm

    return Fusion.build(
        tokenizer, load_lm(lm) if lm else None, Path(hotwords).expanduser() if hotwords else None
    )


def _is_one(audio: Any) -> bool:
    with_rate = (
        isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], int | float | np.integer)
    )
    return with_rate or isinstance(audio, str | os.PathLike | Samples)


def _load(audio: Audio, rate: int | None) -> np.ndarray:
    if isinstance(audio, str | os.PathLike):
        return load_audio(Path(audio).expanduser())
    samples, rate = audio if isinstance(audio, tuple) else (audio, rate)
    if rate is None:
        raise UserError("an array needs its sample rate: pass (array, rate) or sample_rate=rate")
    if isinstance(samples, torch.Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    return conform(samples, rate)


def _load_ahead(audios: Iterable[Audio], rate: int | None) -> Iterator[Future[np.ndarray]]:
    """In order, on all cores, and only a few files ahead of the reader."""
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        loading: deque[Future[np.ndarray]] = deque()
        for audio in audios:
            loading.append(pool.submit(_load, audio, rate))
            if len(loading) > 4 * threads:
                yield loading.popleft()
        yield from loading


class Recognizer:
    def __init__(self, model: PathLike, config: InferenceConfig):
        self.folder, self.config = model_dir(model), config
        self.network, self.tokenizer = load_model(self.folder, choose_device(config.device))
        tuned, heads = Tuned.load(self.folder), self.network.spec.heads
        self.search = resolve(config.decode, tuned, heads) if heads or config.decode.method else None
        self.fusion = None
        if self.search and not self.search.greedy:
            lm = lm_path(config.decode, tuned, self.folder) if self.search.lm_weight else None
            self.fusion = build_fusion(self.tokenizer, lm, config.decode.hotwords)

    def encode(self, dataset: Dataset) -> Iterator[Encoded]:
        return encode(self.network, waves(dataset), self.config.decode.batch_seconds)

    def recognize(
        self, audio: Audio | Iterable[Audio], sample_rate: int | None = None, keep_going: bool = False
    ) -> list[Transcript]:
        """Text, n-best list and tags for each recording. With `keep_going`, a bad one gets an `error`."""
        errors: dict[int, str] = {}

        def wave(index: int, loading: Future[np.ndarray]) -> np.ndarray:
            if keep_going and isinstance(loading.exception(), UserError):
                errors[index] = str(loading.exception())
                return np.zeros(0, np.float32)
            return loading.result()

        audios: Any = [audio] if _is_one(audio) else audio
        loaded = starmap(wave, enumerate(_load_ahead(audios, sample_rate)))
        found, tags = Collector(self.tokenizer), TagCollector()
        for batch in encode(self.network, loaded, self.config.decode.batch_seconds):
            tags.add(batch)
            if self.search:
                found.add(batch, batch.search(self.search, self.fusion))
        transcripts = [
            Transcript(found.text(index) if self.search else "", found.nbest(index) if self.fusion else [])
            for index in range(len(tags))
        ]
        for name, spec in self.network.spec.tags.items():
            for transcript, row in zip(transcripts, tags.probabilities(name), strict=True):
                shares = transcript.tag_probabilities[name] = dict(
                    zip(spec.classes, row.tolist(), strict=True)
                )
                present = [one for one, share in shares.items() if share > 0.5]
                transcript.tags[name] = (
                    present if spec.classifier == "multilabel" else spec.classes[row.argmax()]
                )
        return [Transcript("", error=errors[i]) if i in errors else one for i, one in enumerate(transcripts)]

    def transcribe(self, audio: Audio | Iterable[Audio], sample_rate: int | None = None) -> str | list[str]:
        """The text of one recording, or a list for several. Each is a path, or an array with its rate."""
        texts = [transcript.text for transcript in self.recognize(audio, sample_rate)]
        return texts[0] if _is_one(audio) else texts

    def evaluate(self, data: PathLike) -> Evaluation:
        dataset, searches = load_scored([Path(data)]), [self.search] if self.search else []
        if self.fusion:  # Load the kernels now, so that the real-time factor does not count it.
            self.recognize(np.zeros(SAMPLE_RATE // 10, np.float32), SAMPLE_RATE)
        return evaluate(self.network, self.tokenizer, dataset, searches, self.config, self.fusion)[0]
