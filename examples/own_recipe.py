"""A recipe and an augmentation of your own, measured beside the paper's recipe.

    robolit data collect --out datasets/tabletop
    python examples/own_recipe.py datasets/tabletop studies/own

Commands take them too, as `--recipe own_recipe:RECIPE --augmentation own_recipe:CUTOUT`.
"""

import sys
from dataclasses import dataclass

import torch

import robolit
from robolit.data.augmentation import Augmentation
from robolit.method import RECIPES, LossTerm


def sameness(inputs):
    """The mean squared cosine between a sample's latents, so that each learns to read something else."""
    latents = torch.nn.functional.normalize(inputs.latents[-1], dim=-1)
    return (latents @ latents.mT - torch.eye(latents.shape[1], device=latents.device)).square().mean()


@dataclass(frozen=True, kw_only=True)
class Cutout(Augmentation):
    """Blacks out a square of each frame, as something in front of the camera would."""

    name: str = "cutout"
    side: float = 0.25  # as a share of the image

    def __call__(self, frames, camera, draw):
        # `draw` gives each sample its own numbers, which are the same when the run resumes.
        top, left = draw(2).to(frames.device).T[..., None]
        rows, columns = (torch.linspace(0, 1, size, device=frames.device) for size in frames.shape[-2:])
        near_row, near_column = (rows - top).abs() < self.side / 2, (columns - left).abs() < self.side / 2
        return frames * ~(near_row[:, None, :, None] & near_column[:, None, None, :])


RECIPE = RECIPES["lit"].with_losses("lit-diverse", LossTerm("sameness", sameness, weight=0.1))
CUTOUT = Cutout()

if __name__ == "__main__":
    data, out, *quick = sys.argv[1:]
    shrunk = {"size": "tiny", "steps": 8, "seeds": 1, "task_ids": [0], "episodes": 1, "max_steps": 4, "videos": 0}
    recipes = ["lit+augment", (RECIPE, CUTOUT)]
    print(robolit.study(data, out, recipes=recipes, **(shrunk if quick == ["--quick"] else {})).comparison)
