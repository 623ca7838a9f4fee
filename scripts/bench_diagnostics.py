"""What the gradient diagnostics cost: python scripts/bench_diagnostics.py recipe=demo [key=value ...]"""

import sys
import time
from itertools import islice

from asrkit.config.compose import compose
from asrkit.model.memory import keep_freed_memory
from asrkit.training.corpora import load_corpora
from asrkit.training.diagnostics import compare
from asrkit.training.prepare import prepare


def main():
    keep_freed_memory()
    config = compose(sys.argv[1:])
    job, spent = prepare(config, load_corpora(config.data, config.seed)), {False: [], True: []}
    job.stepper.optimizer.schedule(0.01)
    for update in islice(job.plan.updates(), 22):
        batch = job.loader.load(update)
        for diagnose in (True, False):  # The measuring step goes first, so it pays for any new kernels.
            began = time.perf_counter()
            compare(job.stepper.backward(batch, 0.5, diagnose).encoder_gradients)
            job.stepper.optimizer.step()
            spent[diagnose].append(time.perf_counter() - began)
    extra, every = sum(spent[True][2:]) / sum(spent[False][2:]) - 1, config.train.diagnose_every
    print(f"A measurement costs {extra:.1f} updates: {extra / every:.2%} at one in {every}.")


if __name__ == "__main__":
    main()
