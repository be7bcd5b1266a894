"""The options of `robolit study`, besides those of training. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Le

from robolit.config import Count, Part, Whole
from robolit.data.config import Episodes

# Options of training that a study sets, and what its user may have meant.
SET_BY_THE_STUDY = {"recipe": "recipes", "seed": "first_seed", "from_stage1": "stage1_steps"}
# These go to `robolit eval` under their own names.
_PASSED_ON = ("benchmark", "suites", "task_ids", "axes", "episodes", "sample", "libero_plus", "max_steps", "videos")


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """Which policies a study trains, and how it scores them."""

    recipes: tuple[Part, ...] = ("baseline", "lit", "baseline+augment", "lit+augment", "blind")
    """RECIPE, or RECIPE+AUGMENTATION, where +augment is the mild one. The others are measured against the first."""
    augment: bool = False
    """Train every recipe with the mild augmentation."""
    seeds: Annotated[int, Ge(1), Le(100)] = 3
    """How many times each recipe is trained."""
    first_seed: Whole = 0
    """The first of those seeds."""
    train_episodes: Episodes | None = None
    """Train only on these episodes, such as 0-39,45."""
    match_parameters: bool = True
    """On cnn and compact, widen the expert of a recipe without latents until as many parameters learn as with lit."""
    benchmark: Part = None
    """Any benchmark of `robolit eval`. Default: tabletop for a dataset from it, else libero-shifts."""
    suites: tuple[str, ...] = ()
    """LIBERO's suites to score on. Default: those of the dataset."""
    task_ids: tuple[int, ...] = ()
    """Score only on these tasks of each suite."""
    axes: tuple[str, ...] = ()
    """Score only on these axes."""
    episodes: int | None = None
    """For each task on each axis. Default: the benchmark's."""
    first_episode: int = 0
    """Skip this many of each task on each axis: to tune on episodes other than those that are reported."""
    eval_seed: Whole = 0
    """Seeds the scenes and shifts, which are the same for every policy."""
    sample: int | None = None
    """On libero-plus, a subset of this size."""
    libero_plus: Path | None = None
    """Your checkout of LIBERO-Plus."""
    max_steps: int | None = None
    """Cut episodes short, for a quick check."""
    videos: int = 1
    """How many successes, and how many failures, of each recipe's first seed to film on each axis."""
    shard: str | None = None
    """i/n, with i from 0: do only one of n parts of the policies. Shards may share --out."""
    jobs: Count | None = None
    """Policies in progress at once. Default: one for each GPU or, with cnn or compact, as cores and memory allow."""
    workers: Count | None = None
    """Simulator processes for each of those."""

    def evaluation(self, usual_benchmark: str) -> dict[str, Any]:
        """As options of `robolit eval`."""
        options = {name: value for name in _PASSED_ON if (value := getattr(self, name)) not in (None, ())}
        options |= {"first_episode": self.first_episode} if self.first_episode else {}
        return {"benchmark": usual_benchmark, **options, "seed": self.eval_seed}
