"""From a config and its corpora to everything that the loop needs."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from asrkit.config.schema import Config
from asrkit.data.batch import Loader
from asrkit.data.plan import Plan
from asrkit.data.sampler import Sampler
from asrkit.data.trainset import TrainSet
from asrkit.decode.evaluation import sample, waves
from asrkit.errors import UserError
from asrkit.files import model_dir
from asrkit.losses.combiner import Combiner
from asrkit.losses.registry import build_terms, expand_fields, heads
from asrkit.losses.term import Setup
from asrkit.model.device import choose_device
from asrkit.model.folder import load_model
from asrkit.model.network import Network
from asrkit.model.spec import ModelSpec, Shape
from asrkit.text import Tokenizer, train_tokenizer
from asrkit.training import warm_start
from asrkit.training.corpora import Corpora
from asrkit.training.emphasis import emphasis
from asrkit.training.monitor import say
from asrkit.training.sizing import choose_budget, choose_model, choose_rate
from asrkit.training.step import Stepper

STATISTICS_SECONDS = 1200
NAMED_SKIPS = 20  # on the terminal; the run folder lists them all


@dataclass
class Job:
    config: Config  # with nothing left open
    corpora: Corpora
    tokenizer: Tokenizer
    data: TrainSet
    skipped: list[dict[str, str]]
    plan: Plan
    loader: Loader
    stepper: Stepper
    emphasis: str

    @property
    def network(self) -> Network:
        return self.stepper.network

    def __str__(self) -> str:
        corpora, spec = self.corpora, self.network.spec
        size = sum(parameter.numel() for parameter in self.network.parameters())
        held_out = " (held out of the training data)" * corpora.held_out
        return (
            f"Train: {len(self.data.dataset)} utterances, {self.data.seconds.sum() / 3600:.2f} h. "
            f"Dev: {len(corpora.dev)}{held_out}. Test: {len(corpora.test or ())}.\n"
            f"Model: {size / 1e6:.1f}M parameters, {spec.vocabulary} tokens, "
            f"{spec.shape.layers} x {spec.shape.dim}, "
            f"{spec.shape.subsampling}x subsampling, heads {', '.join([*spec.heads, *spec.tags])}; "
            f"on {self.stepper.device} in {str(self.stepper.precision).removeprefix('torch.')}.\n"
            + self.emphasis
        )


def _usable(data: TrainSet, shape: Shape, max_seconds: float) -> tuple[TrainSet, list[dict[str, str]]]:
    reasons = dict(data.unusable(shape.subsampling, max_seconds))
    skipped = [
        {"id": data.dataset[i].id, "origin": data.dataset[i].origin, "reason": why}
        for i, why in reasons.items()
    ]
    for one in skipped[:NAMED_SKIPS]:
        say("Skipping {id} ({origin}): {reason}".format(**one))
    if len(skipped) > NAMED_SKIPS:
        say(f"Skipping {len(skipped)} utterances in all; skipped.jsonl in the run folder names each.")
    if len(skipped) == len(data.dataset):
        raise UserError("no training utterance is usable; the reasons are above")
    return data.without(list(reasons)), skipped


def _fill_in(config: Config, corpora: Corpora) -> tuple[Config, Tokenizer, TrainSet, Network | None]:
    """The tokenizer and the encoded text, and from them the model's shape. The network is `init`'s."""
    source, texts = None, (utterance.text for utterance in corpora.train)
    if config.init:
        source, tokenizer = load_model(model_dir(config.init))
        model = warm_start.inherit_shape(config.model, source)
        config = replace(config, model=model, text=tokenizer.normalizer)
        tokenizer = warm_start.extend(tokenizer, texts)
    else:
        tokenizer = train_tokenizer(texts, config.tokenizer, config.text)
    data = TrainSet.encode(corpora.train, tokenizer)
    return replace(config, model=choose_model(config.model, data)), tokenizer, data, source


def _network(setup: Setup, built: list[str], source: Network | None) -> Network:
    longest = max(float(np.percentile(setup.data.seconds, 98)), source.spec.longest_seconds if source else 0)
    network = Network(ModelSpec(setup.shape, len(setup.tokenizer), built, setup.tags, longest))
    if source:
        say(warm_start.copy_weights(source, network))
    else:
        network.features.fit(list(waves(sample(setup.data.dataset, STATISTICS_SECONDS))))
    return network


def prepare(config: Config, corpora: Corpora) -> Job:
    torch.manual_seed(config.seed)
    config, tokenizer, data, source = _fill_in(config, corpora)
    shape = Shape(**asdict(config.model))
    data, skipped = _usable(data, shape, config.data.max_seconds)
    if shared := corpora.overlap():
        say(f"Warning: {shared} dev or test utterances are also trained on, which flatters the results.")
    config = replace(
        config,
        optim=choose_rate(config.optim, shape.dim),
        train=choose_budget(config, data),
        objective=expand_fields(config.objective, data.dataset),
    )

    terms = build_terms(config.objective)
    pairwise = any(term.pairwise for term in terms.values())
    sampler = Sampler(config.sampling, data.dataset, len(corpora.names), pairwise)
    setup = Setup(shape, tokenizer, data, sampler.probabilities)
    combiner, device = Combiner(terms, setup), choose_device(config.device)
    stepper = Stepper(config, _network(setup, heads(terms), source).to(device), combiner.to(device))

    assert config.train.batch_seconds
    plan = Plan(sampler, data.seconds, config.train.batch_seconds, config.seed)
    loader = Loader(data, config.augment, shape.subsampling, config.seed)
    if any(term.digest for term in terms.values()):
        stepper.probe(loader.load(next(plan.updates()))[: max(4, sampler.group)])
    stressed = emphasis(plan, terms, data.dataset.corpus, corpora.names)
    return Job(config, corpora, tokenizer, data, skipped, plan, loader, stepper, stressed)
