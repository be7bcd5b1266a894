"""A study's policies: what each is to be, what its folders already hold, and the steps that are left."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robolit.analysis.loading import INSPECTION
from robolit.config import TrainConfig
from robolit.errors import RobolitError
from robolit.evaluation import results
from robolit.evaluation.config import EvalConfig
from robolit.hosts import host_class
from robolit.policy.migration import has_older_family
from robolit.policy.run import Run, find_checkpoint
from robolit.registry import HOSTS
from robolit.storage import differences, read_json, read_lines
from robolit.training.experiment import Experiment, disagreements, stored_config
from robolit.training.resolve import cached_for, family, identity
from robolit.training.start import finished_stage1, stage1_identity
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
    experiment: Experiment  # as its options would settle today
    seed: int
    training: dict[str, Any]  # options of `robolit train`
    evaluation: dict[str, Any]  # options of `robolit eval`

    @property
    def name(self) -> str:
        """Its folder under `runs` and under `results`."""
        config = self.experiment.config
        return f"{policy_name(config.policy, config.data.augmentation.name)}/seed{self.seed}"

    @property
    def run(self) -> Path:
        """Its run's folder."""
        return self.out / "runs" / self.name

    @property
    def results(self) -> Path:
        """Its results' folder."""
        return self.out / "results" / self.name

    @cached_property
    def config(self) -> TrainConfig:
        """The settings that its run has stored or, until it has one, those that it will get."""
        manifest = Run(self.run).manifest()
        return stored_config(manifest) if manifest else self.experiment.config.changed(seed=self.seed)

    @property
    def _dataset(self) -> str:
        return self.experiment.samples.dataset.fingerprint

    def _scored_another(self, manifest: dict[str, Any]) -> bool:
        policy, steps = manifest["policy"], self.config.stages.steps
        known = {"seed": self.seed, "steps": steps, "dataset": self._dataset, "host": self.config.policy.host}
        if any(policy.get(name) != value for name, value in known.items()):
            return True
        if self.is_trained:
            return policy["family"] != policy_family(find_checkpoint(self.run).training["family"], steps)
        given, samples = self.experiment.given, self.experiment.samples
        configs = (self.config, *(cached_for(self.config, given, samples, on_cpu) for on_cpu in (True, False)))
        families = [policy_family(family(config, self._dataset), steps) for config in configs]
        return policy["family"] not in families and not has_older_family(manifest)

    def check(self, sibling: "Entry") -> None:
        """That it can be scored, and that what its folders hold is its own. Either may be from another machine.

        `sibling` is another seed of the same recipe, from which it may differ in its seed and its cache alone.
        """
        config = EvalConfig(self.results, **self.evaluation)
        wanted = json.loads(json.dumps(EvalPlan.of(config, untrained(self.config.policy, config)).identity))
        if manifest := Run(self.run).manifest():
            changed = disagreements(manifest, self.experiment.given | {"seed": self.seed})
            _require_same(self.run, changed + differences(manifest["dataset"], self._dataset, "dataset"))
        apart = dict.fromkeys(("seed", "cache", "frame_stride"))
        theirs, ours = (identity(x.config, self._dataset) | apart for x in (sibling, self))
        _require_same(sibling.run, differences(theirs, ours))
        if (self.results / results.MANIFEST).exists():
            stored = read_json(self.results / results.MANIFEST)
            changed = differences({key: stored.get(key) for key in wanted} | {"policy": wanted["policy"]}, wanted)
            if self._scored_another(stored):
                changed.append("its policy was trained on other data, or with other options")
            _require_same(self.results, changed)
            if not (self.is_scored or self.is_trained):
                raise RobolitError(f"{self.results} is unfinished. Delete it, or restore its run to {self.run}.")

    @property
    def is_scored(self) -> bool:
        """Whether every episode has ended."""
        if not (manifest := self.results / results.MANIFEST).exists():
            return False
        ended = [record for record in read_lines(self.results / results.EPISODES) if record["success"] is not None]
        return len(ended) == read_json(manifest)["selection"]["planned_in_all_shards"]

    @property
    def is_trained(self) -> bool:
        """Whether its last checkpoint is there."""
        return self.config.stages.steps in Run(self.run).saved_steps()

    @property
    def is_done(self) -> bool:
        """Results that came without their run are not worth training it again."""
        return self.is_scored and ((self.results / INSPECTION).exists() or not self.is_trained)

    def _stage1_lender(self, others: Sequence["Entry"]) -> Path | None:
        """A run that has by now finished the very Stage 1 that this one would train. Waiting would save nothing."""
        stages, policy = self.config.stages, self.config.policy
        if Run(self.run).manifest():
            return stages.from_stage1 and self.out.joinpath("runs", *stages.from_stage1.parts[-2:])
        # A Stage 1 of a borrowed length would set this seed apart from the recipe's others.
        if not policy.recipe.stage1 or stages.stage1_steps == "auto" or stages.start_from:
            return None
        same_start = (x for x in others if x.seed == self.seed and x.config.schedule()[0] == self.config.schedule()[0])
        alike = (x for x in same_start if stage1_identity(x.config.policy) == stage1_identity(policy))
        return next((other.run for other in alike if finished_stage1(other.run)), None)

    def steps_left(self, others: Sequence["Entry"], workers: int) -> Iterator[Step]:
        """Training, scoring and inspecting, as far as they have yet to be done."""
        data, host = {"data": self.experiment.config.data.data}, self.config.policy.host
        if not self.is_trained:
            lent = {"from_stage1": lender} if (lender := self._stage1_lender(others)) else {}
            yield Step("train", data | self.training | {"seed": self.seed, **lent, "out": self.run})
        shared: dict[str, Any] = {"device": "cpu"} if self.experiment.config.runtime.device == "cpu" else {}
        # The user has named this host, so the lane may load it.
        outside = () if HOSTS.is_ours(host) else (host_class(host, trusted=False),)
        shared |= {"trust_code": True} if outside else {}
        if not self.is_scored:
            yield Step(
                "eval", self.evaluation | shared | {"workers": workers, "out": self.results}, [self.run], outside
            )
        shared |= {"goal": self.training["goal"]} if "goal" in self.training else {}
        yield Step("inspect", data | shared | {"scenes": 0, "out": self.results / INSPECTION}, [self.run], outside)
