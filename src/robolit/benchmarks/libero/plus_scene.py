"""The simulation behind `libero-plus`: the fork's own scenes and its own noise."""

import re
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from robolit.benchmarks.libero.loading import import_libero_plus
from robolit.benchmarks.libero.plus_files import start_states_of
from robolit.benchmarks.libero.scene import Scene
from robolit.benchmarks.libero.tasks import read_start_states
from robolit.evaluation.contract import Episode
from robolit.seeds import seed_for

NOISES = ("motion_blur", "gaussian_blur", "zoom_blur", "fog", "glass_blur")  # Numbered from 1, ten severities each.


class PlusScene(Scene):
    """One scene of the fork. `root` is the checkout's libero/libero."""

    def __init__(self, root: Path, episode: Episode, size: int, draft: bool) -> None:
        self._root, self._fork = root, import_libero_plus(root.parents[1])
        # The fork cuts the whole path at "_view_", which the checkout's own path might hold.
        with chdir(root / "bddl_files" / episode.suite):
            super().__init__(self._fork, Path(f"{episode.scene}.bddl"), size, draft)
        self._noise = self._seed = 0

    def reset(self, episode: Episode, seed: int) -> None:
        """Starts an instance, with the noise that its name spells."""
        found = re.search(r"_noise_(\d+)$", episode.details["instance"])
        self._noise, self._seed = int(found[1]) if found else 0, seed
        self.start(read_start_states(start_states_of(self._root, episode))[0], seed)

    def draw(self, camera: str) -> np.ndarray:
        """With the instance's noise on the front camera."""
        image = super().draw(camera)
        if not self._noise or camera != "image":
            return image
        kind, severity = divmod(self._noise - 1, 10)
        np.random.seed(seed_for(self._seed, self.steps))  # The fork draws from NumPy's global generator.
        return getattr(self._fork, NOISES[kind])(Image.fromarray(image), severity=severity + 1).astype(np.uint8)
