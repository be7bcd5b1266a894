"""Where a Stage 2 step of the default policy spends its CPU time, in each precision and compiled.

OMP_NUM_THREADS=1 python bench/step_profile.py DATASET [--compile]
"""

import argparse
import time
from collections import defaultdict
from contextlib import contextmanager

import torch

from robolit.data.transforms import BatchSource, Draw
from robolit.training.batches import Batches
from robolit.training.experiment import Experiment
from robolit.training.images import Images
from robolit.training.optimizer import build_optimizer

CPU, WARM_UP = torch.device("cpu"), 5


def profile(experiment: Experiment, steps: int, bf16: bool, compiled: bool) -> dict[str, float]:
    """Milliseconds for each part of a step, with every sample augmented."""
    config, samples, seconds = experiment.config, experiment.samples, defaultdict[str, float](float)
    policy, host = config.policy.build()
    policy.enter(2, train_backbone=True)
    images = Images(samples.dataset, host, config.data.augmentation, features=False, stride=1)
    images.fill()
    batches = Batches(samples, images, config.stages.batch_size, 0, CPU, config.policy.recipe.transforms)
    optimizer = build_optimizer(policy.train(), 1e-4, 1e-4, 0.0, config.optim.muon, bf16)
    if compiled:
        host.encoder.compile()
        policy.interface.compile()

    @contextmanager
    def timed(name: str):
        start = time.process_time()
        yield
        seconds[name] += time.process_time() - start

    names = ["reading", *(type(part).__name__ for part in config.policy.recipe.transforms), "augmentation"]
    for step in range(-WARM_UP, steps):
        if step == 0:
            seconds.clear()
        rows = batches.rows(step + WARM_UP)
        source = BatchSource(samples, rows, Draw(torch.Generator().manual_seed(step), len(rows), slice(None)))
        batch = samples.batch(rows, CPU)
        for name, transform in zip(names, batches.transforms, strict=True):
            with timed(name):
                batch = transform(batch, source)
        with timed("forward"), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = policy(batch).loss
        with timed("backward"):
            loss.backward()
        with timed("optimiser"):
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    return {name: 1e3 * value / steps for name, value in (seconds | {"total": sum(seconds.values())}).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--compile", action="store_true", help="also with torch.compile, which needs a C++ compiler")
    arguments = parser.parse_args()
    experiment = Experiment.of(arguments.data, None, {"recipe": "lit-robust"})
    variants = {"fp32": (False, False), "bf16": (True, False)} | (
        {"compiled": (True, True)} if arguments.compile else {}
    )
    for name, (bf16, compiled) in variants.items():
        start = time.monotonic()
        parts = profile(experiment, arguments.steps, bf16, compiled)
        listed = ", ".join(f"{part} {value:.1f}" for part, value in parts.items())
        print(f"{name}, ms: {listed}; {time.monotonic() - start:.0f} s in all")


if __name__ == "__main__":
    main()
