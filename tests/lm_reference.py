"""Plain-Python n-gram models, written from the definitions. A model maps n-grams to (log10 p, back-off)."""

import math
import random
from collections import Counter


def log10_prob(model, context, word):
    if (*context, word) in model:
        return model[(*context, word)][0]
    return model.get(context, (0, 0))[1] + log10_prob(model, context[1:], word)


def sentence_scores(model, order, sentence):
    """The natural-log probability of each word and of the end."""
    words = ["<s>", *(word if (word,) in model else "<unk>" for word in sentence), "</s>"]
    return [
        math.log(10) * log10_prob(model, tuple(words[max(0, i - order + 1) : i]), words[i])
        for i in range(1, len(words))
    ]


def arpa_text(model, order):
    levels = [[gram for gram in model if len(gram) == k] for k in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {k}={len(level)}" for k, level in enumerate(levels, 1))]
    for k, level in enumerate(levels, 1):
        lines += ["", f"\\{k}-grams:"]
        for gram in level:
            prob, backoff = model[gram]
            lines.append(f"{prob}\t{' '.join(gram)}" + (f"\t{backoff}" if backoff else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def parse_arpa(text):
    rows = [line.split("\t") for line in text.split("\n") if "\t" in line]
    return {tuple(row[1].split(" ")): (float(row[0]), float(row[2]) if row[2:] else 0) for row in rows}


def zipf_text(seed, sentences, words):
    rng = random.Random(seed)
    names, weights = [f"w{i}" for i in range(words)], [1 / (i + 1) ** 1.3 for i in range(words)]
    return [rng.choices(names, weights, k=rng.randint(1, 9)) for _ in range(sentences)]


def kneser_ney(sentences, order, thresholds):
    seen = Counter({("<unk>",): 0})
    for sentence in sentences:
        words = ("<s>", *sentence, "</s>")
        seen.update(words[i : i + k] for k in range(1, order + 1) for i in range(len(words) - k + 1))
    before = Counter(gram[1:] for gram in seen)
    counts = {gram: n if len(gram) == order or gram[0] == "<s>" else before[gram] for gram, n in seen.items()}
    counts[("<s>",)] = 0
    kept = {g for g, n in seen.items() if n > thresholds[len(g) - 1]} | {("<unk>",), ("<s>",), ("</s>",)}
    prob, backoff = {(): 1 / (sum(len(gram) == 1 for gram in kept) - 1)}, {}
    for k in range(1, order + 1):
        level = {gram: n for gram, n in counts.items() if len(gram) == k}
        discount = discounts(Counter(level.values()))
        total, freed = Counter(), Counter()
        for gram, n in level.items():
            total[gram[:-1]] += n
            freed[gram[:-1]] += discount[min(n, 3)] if gram in kept else n
        backoff |= {context: freed[context] / total[context] for context in total}
        for gram in level.keys() & kept:
            own = (level[gram] - discount[min(level[gram], 3)]) / total[gram[:-1]]
            prob[gram] = own + backoff[gram[:-1]] * prob[gram[1:]]
    prob[("<s>",)] = 1e-99
    return {gram: (math.log10(prob[gram]), math.log10(backoff.get(gram, 1))) for gram in kept}


def discounts(n):
    if n[1] and n[2] and n[3]:
        y = n[1] / (n[1] + 2 * n[2])
        found = [1 - 2 * y * n[2] / n[1], 2 - 3 * y * n[3] / n[2], 3 - 4 * y * n[4] / n[3]]
        if min(found) > 0:
            return [0, *found]
    return [0, 0.5, 1, 1.5]
