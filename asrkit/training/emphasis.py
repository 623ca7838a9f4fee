"""What a run really emphasises, once sampling and class weights are put together."""

import numpy as np

from asrkit.data.plan import Plan
from asrkit.data.tags import TagColumn
from asrkit.losses.tags import TagTerm
from asrkit.losses.term import Term

MAX_ROWS = 20


def _table(title: str, column: TagColumn, weights: np.ndarray, plan: Plan, draws: np.ndarray) -> list[str]:
    """The ideal logit of a class against the largest is ln(odds as drawn) + ln(ratio of the weights)."""
    data, drawn = column.shares(np.ones(len(draws))), column.shares(plan.sampler.probabilities)
    loss = drawn * weights / max(drawn @ weights, 1e-300)
    order = (-data).argsort(kind="stable")
    reference = next((index for index in order if loss[index]), order[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = np.log(loss / loss[reference])
        shift = offset - np.log(data / data[reference])
    member = column.targets > 0
    times, distinct = (
        np.bincount(column.columns[member], counts[column.rows[member]], len(data))
        for counts in (draws, draws > 0)
    )
    lines = [
        f"{title}: {column.tagged.sum()} utterances, logits against {column.classes[reference]}",
        "    data   draws    loss  logit offset  vs data  draws/epoch  distinct  class",
    ]
    for i in order[:MAX_ROWS]:
        lines.append(
            f"  {data[i]:6.1%}  {drawn[i]:6.1%}  {loss[i]:6.1%}  {offset[i]:+12.2f}  {shift[i]:+7.2f}"
            f"  {times[i]:11.0f}  {distinct[i]:8.0f}  {column.classes[i]}"
        )
    return lines + [f"  and {len(order) - MAX_ROWS} smaller classes"] * (len(order) > MAX_ROWS)


def emphasis(plan: Plan, terms: dict[str, Term], corpus: np.ndarray, corpora: list[str]) -> str:
    draws = np.bincount(plan.draws(0), minlength=len(corpus))
    lines = [
        f"An epoch draws {draws.sum()} times: {np.count_nonzero(draws)} distinct utterances of {len(draws)}."
    ]
    if never := int((plan.sampler.probabilities == 0).sum()):
        lines.append(f"{never} utterances have sampling weight 0 and are never drawn.")
    if len(corpora) > 1:
        every = np.ones(len(corpus))
        column = TagColumn("corpus", corpora, every > 0, np.arange(len(corpus)), corpus, every)
        lines += _table("Corpora", column, np.ones(len(corpora)), plan, draws)
    tagged = [term for term in terms.values() if isinstance(term, TagTerm)]
    if (sampled := plan.sampler.column) and all(term.field != sampled.field for term in tagged):
        lines += _table(f"Sampling on {sampled.field}", sampled, np.ones(len(sampled.classes)), plan, draws)
    for term in tagged:
        lines += _table(f"{term.key} on {term.field}", term.column, term.weights, plan, draws)
    return "\n".join(lines)
