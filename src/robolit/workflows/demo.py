"""The public steps in a row: collect, train seven policies, evaluate, inspect and compare."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robolit.benchmarks.tabletop.tasks import TASKS
from robolit.errors import require_at_least
from robolit.evaluation.config import TABLETOP_DEMONSTRATIONS
from robolit.evaluation.worker import default_workers
from robolit.hub import COMPACT_LANGUAGE, COMPACT_VISION, download_weights
from robolit.progress import note
from robolit.storage import claim
from robolit.workflows.jobs import LANE_BYTES, TABLETOP_SIMULATORS, Step, run_chains

# By name: the host, the recipe and the augmentation. In the report's order.
POLICIES = {
    "baseline": ("compact", "baseline", "none"),
    "lit": ("compact", "lit", "none"),
    "baseline+augment": ("compact", "baseline", "mild"),
    "lit+augment": ("compact", "lit", "mild"),
    "baseline+strong": ("cnn", "baseline", "strong"),
    "lit-robust+strong": ("cnn", "lit-robust", "strong"),
    "blind": ("compact", "blind", "none"),
}
SLOWEST_FIRST = ("lit+augment", "lit", "baseline", "baseline+augment", "lit-robust+strong", "baseline+strong", "blind")
DEMONSTRATIONS_PER_TRIAL = 10  # So that --episodes shrinks the evaluation too.


@dataclass(frozen=True)
class DemoResult:
    """The demo's report, its summary picture, and the comparison in them."""

    report: Path
    picture: Path
    comparison: Any


def _chain(name: str, out: Path, seed: int, steps: int | None, episodes: int) -> list[Step]:
    (host, recipe, augmentation), run = POLICIES[name], out / "runs" / name
    training = {"data": out / "data", "host": host, "recipe": recipe, "augmentation": augmentation, "size": "small"}
    trials = math.ceil(episodes / DEMONSTRATIONS_PER_TRIAL)  # on each axis
    evaluation: dict[str, Any] = {"benchmark": "tabletop", "episodes": max(1, trials // len(TASKS))}
    evaluation |= {"task_ids": tuple(range(trials))} if trials < len(TASKS) else {}
    evaluation |= {"seed": seed, "videos": 1, "workers": TABLETOP_SIMULATORS, "out": out / "results" / name}
    return [
        Step("train", training | {"seed": seed} | ({"steps": steps} if steps else {}) | {"out": run}),
        Step("eval", evaluation, [run]),
    ]


def demo(
    out: str | Path = "demo", *, seed: int = 0, steps: int | None = None, episodes: int = TABLETOP_DEMONSTRATIONS
) -> DemoResult:
    """Runs the whole comparison, or goes on from where it stopped.

    Args:
        out: Where the data, the runs and the report go.
        seed: Seeds the demonstrations, the training and the evaluation.
        steps: Each policy's training budget. Default: the host's.
        episodes: Demonstrations to collect. For every ten, each policy is scored on one episode of each axis.
    """
    require_at_least(0, seed=seed)
    require_at_least(1, episodes=episodes)
    require_at_least(2, steps=steps)
    out = Path(out).expanduser()
    note(f"Looking for the pretrained encoders, {COMPACT_VISION} and {COMPACT_LANGUAGE} (180 MB).")
    download_weights(COMPACT_VISION, COMPACT_LANGUAGE)
    with claim(out, "demo.json", {"seed": seed, "steps": steps, "episodes": episodes}):
        Step("data collect", {"episodes": episodes, "seed": seed, "out": out / "data"}).run()
        chains = {name: _chain(name, out, seed, steps, episodes) for name in SLOWEST_FIRST}
        run_chains(chains, default_workers(LANE_BYTES))
        results = [out / "results" / name for name in POLICIES]
        report, picture = out / "report.html", out / "summary.png"
        shrunk = {"samples": 4, "scenes": 0} if episodes < DEMONSTRATIONS_PER_TRIAL else {}
        inspection, inspected = out / "inspection.html", [out / "runs" / name for name in ("baseline", "lit")]
        Step("inspect", {"data": out / "data", **shrunk, "out": inspection}, inspected).run()
        Step("compare", {"out": picture}, results).run()
        comparison = Step("compare", {"inspection": inspection, "out": report}, results).run()
        return DemoResult(report.resolve(), picture.resolve(), comparison)
