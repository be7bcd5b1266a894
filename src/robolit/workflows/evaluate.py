"""Scores a policy on a benchmark, or goes on from where that stopped."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from robolit.evaluation.config import EvalConfig
from robolit.evaluation.results import MANIFEST, ResultsLog, showcase
from robolit.evaluation.runner import Runner
from robolit.evaluation.worker import available_cores, default_workers
from robolit.policy.acting import ActingPolicy
from robolit.policy.protocol import EvalPolicy
from robolit.progress import note, progress
from robolit.provenance import library_versions
from robolit.storage import claim
from robolit.workflows.eval_plan import EvalPlan, check_evaluation
from robolit.workflows.eval_policies import as_eval_policy


@dataclass(frozen=True)
class EvalResult:
    """The counts of all that the folder `out` holds, from earlier sittings too."""

    out: Path
    protocol: dict[str, Any]
    episodes: int  # that ran to an end
    successes: int
    errors: int  # episodes whose simulator crashed; they are in neither count

    @property
    def success_rate(self) -> float | None:
        """From 0 to 1, or None if no episode ran to an end."""
        return self.successes / self.episodes if self.episodes else None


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
    policy: str | Path | ActingPolicy | EvalPolicy | Callable[..., Any],
    out: str | Path,
    *,
    command: str | None = None,
    **options: Any,
) -> EvalResult:
    """Scores a run, a LeRobot checkpoint, or a function of (images, state, instruction) that returns actions.

    Args:
        policy: A folder or a Hub id, a loaded policy, an `EvalPolicy`, or the function.
        out: The results' folder. One that the same evaluation left is resumed.
        command: Recorded as the way to repeat this. By default, this call.
        **options: The fields of `EvalConfig`. `benchmark` may be a `Benchmark` or its class.
    """
    config = EvalConfig(Path(out).expanduser(), **options)
    check_evaluation(config)
    scored = as_eval_policy(policy, config)
    plan = EvalPlan.of(config, scored)
    benchmark, episodes, suites = plan.benchmark, plan.episodes, plan.identity["selection"]["suites"]
    if command is None:
        shown = repr(str(policy)) if isinstance(policy, str | Path) else scored.identity["name"]
        given = "".join(f", {name}={value!r}" for name, value in options.items())
        command = f"robolit.evaluate({shown}, {str(out)!r}{given})"
    with claim(config.out, MANIFEST, plan.identity, command=command, versions=library_versions()):
        log = ResultsLog(config.out, config.videos, showcase(plan.whole))
        remaining, workers = log.remaining(episodes), config.workers or default_workers(benchmark.worker_bytes)
        named_suites = f" ({', '.join(suites)})" if suites != [benchmark.name] else ""
        note(
            f"{benchmark.name}{named_suites}: {len(episodes):,} episodes, {benchmark.render} rendering at "
            f"{benchmark.size} px, {scored.execute_steps} steps of each chunk."
        )
        runner = Runner(benchmark, scored.with_cameras(plan.cameras), config.seed, workers, log.wants_video)
        with (
            progress("Evaluating", len(episodes), done=len(episodes) - len(remaining)) as advance,
            cores_left_by(workers),
            closing(runner.run(remaining)) as outcomes,
        ):
            for outcome in outcomes:
                log.add(outcome)
                advance(status=f"{sum(record['success'] is True for record in log.records)} succeeded")
    ends = [record["success"] for record in log.records]
    protocol = plan.identity["protocol"]
    return EvalResult(config.out, protocol, len(ends) - ends.count(None), ends.count(True), ends.count(None))
