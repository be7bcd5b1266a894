"""Checks an evaluation's options, and settles its benchmark, episodes and protocol."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from robolit.benchmarks.libero.assets import find_assets
from robolit.benchmarks.libero.plus import LiberoPlus
from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.stock import Libero
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.errors import RobolitError, require_at_least, require_extra, unknown
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import Episode, Robot, Selection, check_rendering
from robolit.evaluation.results import FORMAT_VERSION
from robolit.options import shard_of
from robolit.policy.protocol import EvalPolicy
from robolit.progress import note

BENCHMARKS: dict[str, type[Libero | Tabletop]] = {
    benchmark.name: benchmark for benchmark in (Tabletop, Libero, LiberoShifts, LiberoPlus)
}


def check_evaluation(config: EvalConfig) -> None:
    if config.benchmark not in (None, *BENCHMARKS):
        raise unknown("benchmark", config.benchmark, BENCHMARKS)
    counts = ("episodes", "sample", "execute_steps", "max_steps", "workers")
    require_at_least(1, **{name: getattr(config, name) for name in counts})
    require_at_least(0, videos=config.videos, first_episode=config.first_episode, seed=config.seed)
    if (config.benchmark == LiberoPlus.name) != (config.libero_plus is not None):
        raise RobolitError("--benchmark libero-plus and --libero-plus DIR, your checkout of it, go together.")
    if config.prompts != "clean" and (config.prompts != "official" or config.benchmark != LiberoPlus.name):
        raise RobolitError("--prompts is clean or, on libero-plus only, official.")
    if config.benchmark not in (None, Tabletop.name):
        require_extra("libero", "libero")
    if config.first_episode and not config.episodes:
        raise RobolitError("--first-episode needs --episodes: how many to run from there on.")
    if config.first_episode and config.benchmark == LiberoPlus.name:
        raise RobolitError("libero-plus has one episode of each instance. Drop --first-episode.")
    if config.sample and config.benchmark != LiberoPlus.name:
        raise RobolitError("--sample is for libero-plus. Shrink any other benchmark with --episodes.")


def benchmark_for(config: EvalConfig, policy: EvalPolicy) -> Libero | Tabletop:
    name = config.benchmark or (Tabletop.name if policy.origin.get("simulator") == Tabletop.name else Libero.name)
    kind = BENCHMARKS[name]
    kind.robot.require_fit(policy)
    trained_render = policy.origin.get("render")
    render = config.render or trained_render or kind.renderings[0]
    if trained_render not in (None, render) and policy.cameras:
        note(f"This policy was trained on {trained_render} rendering, so {render} is itself a visual shift for it.")
    # LIBERO-Plus's blurs are in pixels, and its published figures are at 256.
    trained = None if config.libero_plus else policy.image_size
    size = config.size if config.size is not None else max(trained or [kind.usual_size])
    check_rendering(render, size, kind.renderings)
    if not issubclass(kind, Libero):
        return Tabletop(size)
    require_extra("libero", "libero")
    if config.libero_plus:
        return LiberoPlus.at(Path(config.libero_plus), size, render, config.prompts)
    return kind(find_assets(), size, render)


def camera_sources(policy: EvalPolicy, robot: Robot, chosen: dict[str, str]) -> dict[str, str]:
    cameras, (front, wrist) = robot.cameras if policy.cameras is None else policy.cameras, robot.cameras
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


@dataclass(frozen=True)
class EvalPlan:
    benchmark: Libero | Tabletop
    cameras: dict[str, str]  # the benchmark's name for each of the policy's
    whole: list[Episode]
    episodes: list[Episode]  # this shard's
    identity: dict[str, Any]

    @classmethod
    def of(cls, config: EvalConfig, policy: EvalPolicy) -> "EvalPlan":
        benchmark, first = benchmark_for(config, policy), config.first_episode
        cameras = camera_sources(policy, benchmark.robot, config.cameras)
        suites = list(config.suites or benchmark.usual_suites(policy.instructions))
        selection = Selection(suites, config.task_ids, config.axes, config.episodes, config.sample)
        from_zero = replace(selection, episodes=config.episodes and first + config.episodes)
        whole = [episode for episode in benchmark.episodes(from_zero, config.seed) if episode.index >= first]
        episodes = shard_of(whole, config.shard)
        if config.max_steps:
            episodes = [replace(episode, max_steps=min(episode.max_steps, config.max_steps)) for episode in episodes]

        protocol = benchmark.protocol() | {"execute_steps": policy.execute_steps, "seed": config.seed}
        protocol |= {"max_steps": config.max_steps} if config.max_steps else {}
        selected = asdict(selection) | {"shard": config.shard, "planned_in_all_shards": len(whole)}
        identity = {
            "format_version": FORMAT_VERSION,
            "protocol": protocol,
            "policy": policy.identity | {"cameras": cameras} | ({"name": config.name} if config.name else {}),
            "selection": selected | ({"first_episode": first} if first else {}),
        }
        return cls(benchmark, cameras, whole, episodes, identity)
