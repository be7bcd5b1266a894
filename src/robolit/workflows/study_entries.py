"""A study's policies: what each is to be, what its folders already hold, and the steps that are left."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robolit.analysis.loading import INSPECTION
from robolit.errors import RobolitError
from robolit.evaluation import results
from robolit.evaluation.config import EvalConfig
from robolit.policy.run import MANIFEST, Run
from robolit.storage import differences, read_json, read_lines
from robolit.training.job import Job
from robolit.training.start import finished_stage1
from robolit.workflows.eval_plan import EvalPlan
from robolit.workflows.eval_policies import policy_family, policy_name, untrained
from robolit.workflows.jobs import Step


def _require_same(folder: Path, changed: list[str]) -> None:
    if changed:
        raise RobolitError(
            f"{folder} belongs to a different study: {'; '.join(changed)[:500]}. "
            "Repeat that study's options to go on with it, or choose another --out."
        )


@dataclass(frozen=True)
class Entry:
    """One recipe with one seed."""

    out: Path
    job: Job
    seed: int
    training: dict[str, Any]  # options of `robolit train`
    evaluation: dict[str, Any]  # options of `robolit eval`

    @property
    def name(self) -> str:
        return f"{policy_name(self.job.card, self.job.plan(on_cpu=True).augment)}/seed{self.seed}"

    @property
    def run(self) -> Path:
        return self.out / "runs" / self.name

    @property
    def results(self) -> Path:
        return self.out / "results" / self.name

    @property
    def steps(self) -> int:
        return self.job.plan(on_cpu=True).steps

    def check(self) -> None:
        """That it can be scored, and that what its folders hold is its own. Either may be from another machine."""
        config = EvalConfig(self.results, **self.evaluation)
        wanted = json.loads(json.dumps(EvalPlan.of(config, untrained(self.job.card, config)).identity))
        plans = [replace(self.job.plan(on_cpu), seed=self.seed) for on_cpu in (True, False)]
        if (self.run / MANIFEST).exists():
            stored = read_json(self.run / MANIFEST) | {"stage1_from": None}
            identities = map(self.job.identity, plans)
            _require_same(self.run, min((differences({k: stored.get(k) for k in x}, x) for x in identities), key=len))
        if (self.results / results.MANIFEST).exists():
            stored = read_json(self.results / results.MANIFEST)
            policy, families = stored["policy"], [policy_family(self.job.family(plan), self.steps) for plan in plans]
            changed = differences({key: stored.get(key) for key in wanted} | {"policy": wanted["policy"]}, wanted)
            if policy.get("seed") != self.seed or policy["family"] not in families:
                changed.append("its policy was trained on other data, or with other options")
            _require_same(self.results, changed)
            if not (self.is_scored or self.is_trained):
                raise RobolitError(f"{self.results} is unfinished. Delete it, or restore its run to {self.run}.")

    @property
    def is_scored(self) -> bool:
        if not (manifest := self.results / results.MANIFEST).exists():
            return False
        ended = [record for record in read_lines(self.results / results.EPISODES) if record["success"] is not None]
        return len(ended) == read_json(manifest)["selection"]["planned_in_all_shards"]

    @property
    def is_trained(self) -> bool:
        return self.steps in Run(self.run).saved_steps()

    @property
    def is_done(self) -> bool:
        """Results that came without their run are not worth training it again."""
        return self.is_scored and ((self.results / INSPECTION).exists() or not self.is_trained)

    def _stage1_lender(self, others: Sequence["Entry"]) -> Path | None:
        """A run that has by now finished the very Stage 1 that this one would train. Waiting would save nothing."""
        if (self.run / MANIFEST).exists():
            lender = read_json(self.run / MANIFEST)["options"]["from_stage1"]
            return lender and self.out.joinpath("runs", *Path(lender).parts[-2:])
        config, stage1 = self.job.config, self.job.card.stages.stage1
        # A Stage 1 of a borrowed length would set this seed apart from the recipe's others.
        if not stage1 or config.stage1_steps == "auto" or config.start_from:
            return None
        alike = (x for x in others if x.seed == self.seed and x.job.card.stages.stage1 == stage1)
        return next((other.run for other in alike if finished_stage1(other.run)), None)

    def steps_left(self, others: Sequence["Entry"], workers: int) -> Iterator[Step]:
        data = {"data": self.job.config.data}
        if not self.is_trained:
            lent = {"from_stage1": lender} if (lender := self._stage1_lender(others)) else {}
            yield Step("train", data | self.training | {"seed": self.seed, **lent, "out": self.run})
        device = {"device": "cpu"} if self.job.config.device == "cpu" else {}
        if not self.is_scored:
            yield Step("eval", self.evaluation | device | {"workers": workers, "out": self.results}, [self.run])
        yield Step("inspect", data | device | {"scenes": 0, "out": self.results / INSPECTION}, [self.run])
