"""What `lit-plus` owes to each of its ideas, and what the baseline gains from both. On the tabletop, with augmentation.

python bench/plus_parts.py DATASET OUT SEED...    # `robolit compare OUT/results` reads what it leaves
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import robolit
from robolit.hosts.compact.host import CompactHost
from robolit.method import RECIPES, Features, Observation, blur_semantics, centre_views

PLUS, encode = RECIPES["lit-plus"], CompactHost.encode
VARIANTS = {
    "lit-centred": replace(PLUS, stage2=replace(PLUS.stage2, semantic_noise=0.0)),
    "baseline-plus": RECIPES["baseline"],
}


def encode_steadied(host: CompactHost, observation: Observation, with_images: bool) -> Features:
    """A recipe changes only what the latents read, and the baseline has none."""
    features = centre_views(encode(host, observation, with_images))
    return blur_semantics(features, PLUS.stage2.semantic_noise, host.draw) if host.training else features


if __name__ == "__main__":
    dataset, out, *seeds = sys.argv[1:]
    RECIPES.update(VARIANTS)
    for seed in seeds:
        for recipe in VARIANTS:
            run, results = (Path(out, part, f"{recipe}+augment", f"seed{seed}") for part in ("runs", "results"))
            with patch.object(CompactHost, "encode", encode_steadied) if recipe == "baseline-plus" else nullcontext():
                robolit.train(dataset, run, recipe=recipe, seed=int(seed))
                command = f"python bench/plus_parts.py {dataset} {out} {seed}"
                robolit.evaluate(run, results, benchmark="tabletop", episodes=4, workers=8, videos=0, command=command)
