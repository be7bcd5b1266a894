"""Checks an evaluation's options, and settles its benchmark, episodes and protocol."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from robolit.benchmarks import find_benchmark, usual_benchmark
from robolit.errors import RobolitError, require_at_least, unknown
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import Benchmark, Episode, Robot, Selection
from robolit.evaluation.results import FORMAT_VERSION
from robolit.options import shard_of
from robolit.policy.protocol import EvalPolicy
from robolit.progress import note


def check_evaluation(config: EvalConfig) -> None:
    """Refuses what is wrong whatever the policy, before one is loaded."""
    if config.benchmark is not None:
        find_benchmark(config.benchmark).require_ready(config)
    counts = ("episodes", "sample", "execute_steps", "max_steps", "workers")
    require_at_least(1, **{name: getattr(config, name) for name in counts})
    require_at_least(0, videos=config.videos, first_episode=config.first_episode, seed=config.seed)
    if config.first_episode and not config.episodes:
        raise RobolitError("--first-episode needs --episodes: how many to run from there on.")


def benchmark_for(config: EvalConfig, policy: EvalPolicy) -> Benchmark:
    """The one that the options name, or else the policy's usual one, set up for this policy."""
    name = usual_benchmark(policy.origin) if config.benchmark is None else config.benchmark
    benchmark = find_benchmark(name).configured(config, policy)
    if (trained := policy.origin.get("render")) not in (None, benchmark.render) and policy.cameras:
        note(f"This policy was trained on {trained} rendering, so {benchmark.render} is itself a visual shift for it.")
    return benchmark


def camera_sources(policy: EvalPolicy, robot: Robot, chosen: dict[str, str]) -> dict[str, str]:
    """The benchmark's name for each of the policy's cameras. `chosen` holds those that the user gave."""
    cameras = robot.cameras if policy.cameras is None else policy.cameras
    for name in chosen.keys() - set(cameras):
        raise unknown("camera", name, cameras)
    sources = {name: chosen.get(name, robot.camera_aliases.get(name, name)) for name in cameras}
    for name, source in sources.items():
        if not robot.cameras:
            raise RobolitError(f"The policy looks through {name}, and {robot.simulator} has no camera.")
        if source not in robot.cameras:
            raise RobolitError(
                f"Which of {robot.simulator}'s cameras ({', '.join(robot.cameras)}) is the policy's {name}? "
                f"""Pass --cameras '{{"{name}": "{robot.cameras[0]}"}}', say."""
            )
    return sources


@dataclass(frozen=True)
class EvalPlan:
    """What an evaluation will run, and the `identity` that its protocol.json stores."""

    benchmark: Benchmark
    cameras: dict[str, str]  # the benchmark's name for each of the policy's
    whole: list[Episode]
    episodes: list[Episode]  # this shard's
    identity: dict[str, Any]

    @classmethod
    def of(cls, config: EvalConfig, policy: EvalPolicy) -> "EvalPlan":
        """Runs no episode, so a policy that is yet to be trained will do."""
        benchmark, first = benchmark_for(config, policy), config.first_episode
        cameras = camera_sources(policy, benchmark.robot, config.cameras)
        suites = list(config.suites or benchmark.usual_suites(policy.instructions))
        selection = Selection(suites, config.task_ids, config.axes, config.episodes, config.sample)
        from_zero = replace(selection, episodes=config.episodes and first + config.episodes)
        whole = [episode for episode in benchmark.episodes(from_zero, config.seed) if episode.index >= first]
        if not whole or len({episode.key for episode in whole}) < len(whole):
            raise RobolitError(f"{benchmark.name} must give episodes, no two of one task, axis and index.")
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
