"""Scores a policy on a benchmark, or goes on from where that stopped."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robolit.benchmarks.config import EvalConfig
from robolit.benchmarks.contract import Actor, Episode, Query, Robot, Selection, check_rendering
from robolit.benchmarks.libero.assets import find_assets
from robolit.benchmarks.libero.plus import LiberoPlus
from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.stock import Libero
from robolit.benchmarks.results import FORMAT_VERSION, MANIFEST, ResultsLog, showcase
from robolit.benchmarks.runner import Runner
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.benchmarks.worker import available_cores, default_workers
from robolit.deploy.trained import TrainedPolicy
from robolit.errors import RobolitError, require_at_least, require_extra, unknown
from robolit.progress import note, progress
from robolit.provenance import library_versions
from robolit.storage import claim
from robolit.workflows.entrants import Entrant, enter

BENCHMARKS: dict[str, type[Libero | Tabletop]] = {
    benchmark.name: benchmark for benchmark in (Tabletop, Libero, LiberoShifts, LiberoPlus)
}


@dataclass(frozen=True)
class EvalResult:
    out: Path
    protocol: dict[str, Any]
    episodes: int  # that ran to an end
    successes: int
    errors: int  # episodes whose simulator crashed; they are in neither count

    @property
    def success_rate(self) -> float | None:
        return self.successes / self.episodes if self.episodes else None


def _check(config: EvalConfig) -> None:
    if config.benchmark not in (None, *BENCHMARKS):
        raise unknown("benchmark", config.benchmark, BENCHMARKS)
    counts = ("episodes", "sample", "execute_steps", "max_steps", "workers")
    require_at_least(1, **{name: getattr(config, name) for name in counts})
    require_at_least(0, videos=config.videos, seed=config.seed)
    if (config.benchmark == LiberoPlus.name) != (config.libero_plus is not None):
        raise RobolitError("--benchmark libero-plus and --libero-plus DIR, your checkout of it, go together.")
    if config.prompts != "clean" and (config.prompts != "official" or config.benchmark != LiberoPlus.name):
        raise RobolitError("--prompts is clean or, on libero-plus only, official.")
    if config.benchmark not in (None, Tabletop.name):
        require_extra("libero", "libero")
    if config.sample and config.benchmark != LiberoPlus.name:
        raise RobolitError("--sample is for libero-plus. Shrink any other benchmark with --episodes.")


def _shard(episodes: list[Episode], shard: str | None) -> list[Episode]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or not int(match[1]) < int(match[2]) <= len(episodes):
        raise RobolitError(f"--shard is i/n, with i from 0 to n - 1 and n at most {len(episodes)}, not {shard}.")
    # In runs of neighbours, which share their scenes.
    index, count = int(match[1]), int(match[2])
    return episodes[index * len(episodes) // count : (index + 1) * len(episodes) // count]


def benchmark_for(config: EvalConfig, entrant: Entrant) -> Libero | Tabletop:
    name = config.benchmark or (Tabletop.name if entrant.origin.get("simulator") == Tabletop.name else Libero.name)
    kind = BENCHMARKS[name]
    entrant.require_fit(kind.robot)
    trained_render = entrant.origin.get("render")
    render = config.render or trained_render or kind.renderings[0]
    if trained_render not in (None, render) and entrant.cameras:
        note(f"This policy was trained on {trained_render} rendering, so {render} is itself a visual shift for it.")
    # LIBERO-Plus's blurs are in pixels, and its published figures are at 256.
    trained = None if config.libero_plus else entrant.image_size
    size = config.size if config.size is not None else max(trained or [kind.usual_size])
    check_rendering(render, size, kind.renderings)
    if not issubclass(kind, Libero):
        return Tabletop(size)
    require_extra("libero", "libero")
    if config.libero_plus:
        return LiberoPlus.at(Path(config.libero_plus), size, render, config.prompts)
    return kind(find_assets(), size, render)


def camera_sources(entrant: Entrant, robot: Robot, chosen: dict[str, str]) -> dict[str, str]:
    cameras, (front, wrist) = robot.cameras if entrant.cameras is None else entrant.cameras, robot.cameras
    for name in chosen.keys() - set(cameras):
        raise unknown("camera", name, cameras)
    sources = {name: chosen.get(name, robot.camera_aliases.get(name, name)) for name in cameras}
    for name, source in sources.items():
        if source not in robot.cameras:
            raise RobolitError(
                f"Which of {robot.simulator}'s cameras is the policy's {name}: {front}, the front one, or {wrist}, "
                f"""at the wrist? Pass --cameras '{{"{name}": "{front}"}}', say."""
            )
    return sources


def _actor(entrant: Entrant, sources: dict[str, str]) -> Actor:
    def predict(queries: Sequence[Query]) -> Iterable[np.ndarray]:
        return entrant.predict(
            [replace(q, images={name: q.images[sources[name]] for name in sources}) for q in queries]
        )

    steps = 1 if entrant.looks_at_every_step else entrant.execute_steps
    return Actor(predict, tuple(dict.fromkeys(sources.values())), steps)


@contextmanager
def cores_left_by(workers: int) -> Iterator[None]:
    """Torch's threads wait for each other by spinning, which is ruinous on cores that the workers keep busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, max(1, available_cores() - workers + 1)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def evaluate(
    policy: str | Path | TrainedPolicy | Callable[..., Any],
    out: str | Path,
    *,
    command: str | None = None,
    **options: Any,
) -> EvalResult:
    """Scores a run, a LeRobot checkpoint, or a function of (images, state, instruction) that returns actions.

    The options are the fields of `EvalConfig`. `command` is recorded as the way to repeat this.
    """
    config = EvalConfig(Path(out).expanduser(), **options)
    _check(config)
    entrant = enter(policy, config)
    benchmark = benchmark_for(config, entrant)
    sources = camera_sources(entrant, benchmark.robot, config.cameras)
    suites = list(config.suites or benchmark.usual_suites(entrant.instructions))
    selection = Selection(suites, config.task_ids, config.axes, config.episodes, config.sample)
    whole = benchmark.episodes(selection, config.seed)
    episodes = _shard(whole, config.shard)
    if config.max_steps:
        episodes = [replace(episode, max_steps=min(episode.max_steps, config.max_steps)) for episode in episodes]

    protocol = benchmark.protocol() | {"execute_steps": entrant.execute_steps, "seed": config.seed}
    protocol |= {"max_steps": config.max_steps} if config.max_steps else {}
    identity = {
        "format_version": FORMAT_VERSION,
        "protocol": protocol,
        "policy": entrant.identity | {"cameras": sources} | ({"name": config.name} if config.name else {}),
        "selection": asdict(selection) | {"shard": config.shard, "planned_in_all_shards": len(whole)},
    }
    if command is None:
        shown = repr(str(policy)) if isinstance(policy, str | Path) else entrant.identity["name"]
        given = "".join(f", {name}={value!r}" for name, value in options.items())
        command = f"robolit.evaluate({shown}, {str(out)!r}{given})"
    with claim(config.out, MANIFEST, identity, command=command, versions=library_versions()):
        log = ResultsLog(config.out, config.videos, showcase(whole))
        remaining, workers = log.remaining(episodes), config.workers or default_workers()
        named_suites = f" ({', '.join(suites)})" if suites != [benchmark.name] else ""
        note(
            f"{benchmark.name}{named_suites}: {len(episodes):,} episodes, {benchmark.render} rendering at "
            f"{benchmark.size} px, {entrant.execute_steps} steps of each chunk."
        )
        runner = Runner(benchmark, _actor(entrant, sources), config.seed, workers, log.wants_video)
        with (
            progress("Evaluating", len(episodes), done=len(episodes) - len(remaining)) as advance,
            cores_left_by(workers),
            closing(runner.run(remaining)) as outcomes,
        ):
            for outcome in outcomes:
                log.add(outcome)
                advance(status=f"{sum(record['success'] is True for record in log.records)} succeeded")
    ends = [record["success"] for record in log.records]
    return EvalResult(config.out, protocol, len(ends) - ends.count(None), ends.count(True), ends.count(None))
