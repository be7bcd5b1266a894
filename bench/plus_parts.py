"""Trains and scores `lit-plus`, a candidate recipe that is not shipped, and its controls. All are augmented.

    python bench/plus_parts.py DATASET OUT SEED...    # `robolit compare OUT/results` reads what it leaves

Their checkpoints act rightly only from this script.
"""

import argparse
import shlex
import sys
from dataclasses import replace
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import torch

import robolit
from robolit.hosts.compact.host import CompactHost
from robolit.method import RECIPES, Features, Layer, Observation, Tokens

# The recipe that each changes, and its noise on language and state. All centre their views.
VARIANTS = {"lit-plus": ("lit", 0.7), "lit-centred": ("lit", 0.0), "baseline-plus": ("baseline", 0.7)}
NOISE_VECTORS = 512  # drawn at each step, and dealt out to the tokens
TABLETOP = {"benchmark": "tabletop", "episodes": 4, "workers": 8}
LIBERO, LIBERO_STEPS = {"benchmark": "libero-shifts", "episodes": 3, "workers": 1}, 6000
usual_encode = CompactHost.encode


def centred(tokens: Tokens, cameras: int) -> Tokens:
    """Takes each image's mean token from its tokens. What light or haze adds to all of them alike is then gone."""
    views = map(Tokens, tokens.values.chunk(cameras, dim=1), tokens.mask.chunk(cameras, dim=1))
    return replace(tokens, values=torch.cat([view.values - view.mean()[:, None] for view in views], dim=1))


def blurred(tokens: Tokens, vectors: torch.Tensor) -> Tokens:
    """With noise in proportion to each token's own spread."""
    first = torch.randint(NOISE_VECTORS, (len(tokens.mask), 1)).to(vectors.device)
    noise = vectors[(first + tokens.mask.cumsum(dim=1)) % NOISE_VECTORS]
    return replace(tokens, values=tokens.values + tokens.values.detach().std(dim=-1, keepdim=True) * noise)


def encode(host: CompactHost, observation: Observation, with_images: bool, noise: float) -> Features:
    features = usual_encode(host, observation, with_images)
    if not with_images:
        return features
    layers = [Layer(layer.semantic, centred(layer.visual, len(features.grids))) for layer in features.layers]
    if host.training and noise:
        vectors = noise * torch.randn(NOISE_VECTORS, host.semantic_width, device=observation.state.device)
        layers = [Layer(blurred(layer.semantic, vectors), layer.visual) for layer in layers]
    return replace(features, layers=layers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("out")
    parser.add_argument("seeds", nargs="+", type=int)
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), choices=VARIANTS)
    parser.add_argument("--libero", action="store_true", help="score on libero-shifts, not on the tabletop")
    parser.add_argument("--pilot", action="store_true", help="on other episodes and shift draws than the reported ones")
    arguments = parser.parse_args()
    steps, scoring = (LIBERO_STEPS, LIBERO) if arguments.libero else (None, TABLETOP)
    if arguments.pilot:  # LIBERO's start states go by the episode's number, not by the seed.
        scoring = scoring | {"seed": 100, "first_episode": scoring["episodes"] * arguments.libero}
    for seed in arguments.seeds:
        for name in arguments.variants:
            recipe, noise = VARIANTS[name]
            RECIPES[name] = RECIPES[recipe]
            run, results = (Path(arguments.out, x, f"{name}+augment", f"seed{seed}") for x in ("runs", "results"))
            with patch.object(CompactHost, "encode", partialmethod(encode, noise=noise)):
                robolit.train(arguments.dataset, run, recipe=name, seed=seed, steps=steps)
                robolit.evaluate(run, results, videos=0, command=shlex.join(["python", *sys.argv]), **scoring)
