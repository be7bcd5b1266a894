"""`libero-plus`: the 10,030 official instances of LIBERO-Plus (Fei et al., 2025), from the user's checkout."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.plus_files import definition_of, missing_files
from robolit.benchmarks.libero.stock import Libero
from robolit.errors import RobolitError, unknown
from robolit.evaluation.config import SPECIAL_OPTIONS, EvalConfig
from robolit.evaluation.contract import AXES, Episode, Selection, Simulation
from robolit.policy.protocol import EvalPolicy
from robolit.seeds import seed_for
from robolit.storage import digest, read_json

LISTING = "benchmark/task_classification.json"
MAX_SIZE = 256  # Its fog is no larger.
AXIS_OF = {
    "Camera Viewpoints": "camera",
    "Sensor Noise": "noise",
    "Light Conditions": "light",
    "Background Textures": "background",
    "Robot Initial States": "robot",
    "Objects Layout": "layout",
    "Language Instructions": "language",
}


def stratified_sample(episodes: list[Episode], count: int, seed: int) -> list[Episode]:
    """Axes get equal shares, since they count equally; within one, difficulties and suites keep their proportions."""
    by_axis = defaultdict(list)
    for episode in episodes:
        by_axis[episode.axis].append(episode)
    if not len(by_axis) <= count <= len(episodes):
        raise RobolitError(f"--sample must be from {len(by_axis)}, one for each axis, to {len(episodes)}, not {count}.")
    turns = sorted((turn, AXES.index(axis)) for axis, group in by_axis.items() for turn in range(len(group)))
    chosen = set()
    for axis, share in Counter(AXES[position] for _, position in turns[:count]).items():
        # Evenly spaced through the sorted strata, from a random start.
        ordered = sorted(by_axis[axis], key=lambda e: (e.details["difficulty"] or 0, e.suite, seed_for(seed, *e.key)))
        start = np.random.default_rng(seed_for(seed, axis)).uniform()
        chosen |= {ordered[int((start + turn) * len(ordered) / share)].key for turn in range(share)}
    return [episode for episode in episodes if episode.key in chosen]


@cache
def _listing(root: Path) -> dict[str, list[dict[str, Any]]]:
    return read_json(root / LISTING)


@dataclass(frozen=True)
class LiberoPlus(Libero):
    """Each instance once. `assets` is the folder of that name in the checkout."""

    prompts: str = "clean"

    name = "libero-plus"
    axes = AXES
    options = SPECIAL_OPTIONS

    def require_ready(self, config: EvalConfig) -> None:
        if not config.libero_plus:
            raise RobolitError("--benchmark libero-plus needs --libero-plus DIR, your checkout of it.")
        super().require_ready(config)

    def configured(self, config: EvalConfig, policy: EvalPolicy) -> Self:
        """Takes the checkout and the kind of prompts from the options."""
        self.require_ready(config)
        assert config.libero_plus
        if config.prompts not in ("clean", "official"):
            raise unknown("kind of prompts", config.prompts, ("clean", "official"))
        root = Path(config.libero_plus).expanduser().resolve() / "libero" / "libero"
        if not (root / LISTING).is_file():
            raise RobolitError(
                f"{config.libero_plus} is no checkout of LIBERO-Plus: it has no libero/libero/{LISTING}."
            )
        if (config.size or 0) > MAX_SIZE:
            raise RobolitError(f"LIBERO-Plus's noise works at up to {MAX_SIZE} px, so --size cannot be {config.size}.")
        placed = replace(self, assets=root / "assets", prompts=config.prompts)
        # Its blurs are in pixels, and its published figures are at 256, whatever a policy was trained on.
        return Libero.configured(placed, config, replace(policy, image_size=None))

    @property
    def root(self) -> Path:
        """The checkout's libero/libero."""
        assert self.assets
        return self.assets.parent

    def notes(self, axes: Sequence[str]) -> list[str]:
        """Says so if axes are missing."""
        partial = f"Only {len(axes)} of LIBERO-Plus's {len(AXES)} axes: this is not its overall score."
        return [partial] * (len(axes) < len(AXES))

    def protocol(self) -> dict[str, Any]:
        """Also names the prompts and the list of instances."""
        return super().protocol() | {"prompts": self.prompts, "instances": digest(_listing(self.root))}

    def simulator(self) -> dict[str, Any]:
        """Without hf-libero, whose place the fork takes."""
        return {name: version for name, version in super().simulator().items() if name != "hf-libero"}

    def instances(self, selection: Selection) -> list[Episode]:
        """All those of the chosen tasks and axes, whether or not their files are there."""
        chosen, axes = {task for _, task in selection.tasks(tasks.suite_tasks)}, selection.chosen_axes(self.axes)
        episodes = []
        for suite in dict.fromkeys(selection.suites):
            if suite not in _listing(self.root):
                raise RobolitError(f"LIBERO-Plus has no instances of {suite}.")
            longest_first = sorted(tasks.suite_tasks(suite), key=lambda task: -len(task.name))
            for entry in _listing(self.root)[suite]:
                name, axis = entry["name"], AXIS_OF[entry["category"]]
                task = next(task for task in longest_first if name.startswith(task.name))
                if task in chosen and axis in axes:
                    instruction = self._instruction(task, name, axis)
                    details = {"instance": name, "difficulty": entry["difficulty_level"]}
                    scene = re.sub(r"_noise_\d+$", "", name)
                    episodes.append(
                        Episode(
                            suite, task.name, axis, entry["id"], instruction, tasks.MAX_STEPS[suite], scene, details
                        )
                    )
        return episodes

    def _instruction(self, task: tasks.Task, instance: str, axis: str) -> str:
        if axis == "language":
            text = definition_of(self.root, task.suite, instance).read_text(encoding="utf-8")
            return " ".join(re.findall(r"\(:language([^)]*)\)", text)[0].lower().split())
        # The official prompt is the whole file name: "... on the plate view 0 0 100 0 0 initstate 12".
        return (tasks.Task(task.suite, instance) if self.prompts == "official" else task).instruction

    def episodes(self, selection: Selection, seed: int) -> list[Episode]:
        """The instances, or a sample of them. Missing files are refused here, before any runs."""
        if selection.episodes:
            raise RobolitError(
                "LIBERO-Plus runs each instance once. Shrink it with --sample, not --episodes or --first-episode."
            )
        episodes = self.instances(selection)
        if not episodes:
            raise RobolitError("LIBERO-Plus has no instance of those tasks on those axes.")
        if selection.sample:
            episodes = stratified_sample(episodes, selection.sample, seed)
        self._require_files(episodes)
        return episodes

    def _require_files(self, episodes: list[Episode]) -> None:
        missing = defaultdict(set)
        for episode in episodes:
            for path in missing_files(self.root, episode):
                missing[episode.axis].add(str(path.relative_to(self.root)))
        if missing:
            lines = [
                f"  {axis}: {len(names)}, such as {', '.join(sorted(names)[:2])}" for axis, names in missing.items()
            ]
            whole = [axis for axis in self.axes if axis not in missing and any(e.axis == axis for e in episodes)]
            raise RobolitError(
                "\n".join([f"Files are missing from {self.root}:", *lines])
                + "\nUnzip assets.zip, from the Hub dataset Sylvest/LIBERO-plus, into that folder"
                + (f", or pass --axes {' '.join(whole)}." if whole else ".")
            )

    def open(self, episode: Episode) -> Simulation:
        """The fork's scene for this instance."""
        from robolit.benchmarks.libero.plus_scene import PlusScene

        return PlusScene(self.root, episode, self.size, self.render == "draft")
