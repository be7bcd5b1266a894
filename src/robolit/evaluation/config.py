"""The options of `robolit eval`. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

TABLETOP_DEMONSTRATIONS = 360
SPECIAL_OPTIONS = ("sample", "libero_plus", "prompts")  # A benchmark says which of these it takes.


@dataclass(frozen=True)
class EvalConfig:
    """The options of one evaluation."""

    out: Path
    """The results' folder. Giving the same options again resumes."""
    benchmark: str | None = None
    """tabletop, so101, libero, libero-shifts, libero-plus, an installed one, or package.module:object (in Python, the
    object too). Default: the one that the run's dataset came from, else libero."""
    suites: tuple[str, ...] = ()
    """Default: those of libero_spatial, libero_object, libero_goal and libero_10 that it was trained on, or all."""
    task_ids: tuple[int, ...] = ()
    """Only these tasks of each suite, counted from 0 in the benchmark's order."""
    axes: tuple[str, ...] = ()
    """Only these of the benchmark's. Ours are clean, camera, noise, light, background, robot, layout and language."""
    episodes: int | None = None
    """For each task on each axis. Default: 50 on libero, 5 on tabletop and libero-shifts."""
    sample: int | None = None
    """On libero-plus, a subset of this size, stratified by axis, difficulty and suite."""
    libero_plus: Path | None = None
    """Your checkout of LIBERO-Plus, with its assets."""
    prompts: Literal["clean", "official"] = "clean"
    """On libero-plus, official keeps the file-name debris that ends most instructions."""
    render: str | None = None
    """On LIBERO, stock or draft. Default: what the run was trained on, or the benchmark's first."""
    size: int | None = None
    """The images' width. Default: what the policy was trained on; 256 on libero-plus."""
    cameras: dict[str, Any] = field(default_factory=dict)
    """For cameras of unusual names: the policy's name for each, and the benchmark's."""
    checkpoint: int | None = None
    """The step of the run's checkpoint to score. Default: the latest."""
    execute_steps: int | None = None
    """Actions executed of each chunk. Default: the policy's own setting."""
    max_steps: int | None = None
    """Cut episodes short, for a quick check. Default: the official limits."""
    seed: int = 0
    """Seeds fixtures, shifts and sampling noise. Policies must share it to be compared."""
    shard: str | None = None
    """i/n, with i from 0: run one of n parts, into its own --out. `robolit compare` merges them."""
    workers: int | None = None
    """Simulator processes. Default: one for each core, as far as memory allows, up to 8."""
    videos: int = 2
    """How many successes, and how many failures, to film on each axis, besides one episode that all policies share."""
    name: str | None = None
    """What reports call the policy. Default: its recipe."""
    device: str | None = None
    """Default: a GPU if there is one."""
    first_episode: int = 0
    """Skip this many of each task on each axis: to tune on episodes other than those that are reported."""
    trust_code: bool = False
    """Let the checkpoint import, and so run, the outside code that it names."""
