"""All that a run's options and its dataset settle, before any weights are loaded."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from robolit.data.samples import Samples
from robolit.data.validation import Sources, validate_dataset
from robolit.errors import RobolitError
from robolit.hosts import Size, TrainableHost
from robolit.method import RECIPES, Policy
from robolit.options import listed
from robolit.policy.checkpoint import FORMAT_VERSION, Checkpoint
from robolit.storage import digest
from robolit.training.card import PolicyCard
from robolit.training.config import TrainConfig
from robolit.training.identity import settled
from robolit.training.matching import matched_to_lit
from robolit.training.plan import Plan, check_config, horizon_for, make_card, make_plan, size_for
from robolit.training.presets import with_preset
from robolit.training.start import stage1_of, start_from


@dataclass(frozen=True)
class Job:
    config: TrainConfig
    size: Size
    samples: Samples
    card: PolicyCard
    stage1: Checkpoint | None
    remarks: list[str]

    @classmethod
    def of(cls, data: Sources, out: str | Path, options: dict[str, Any], dry: bool = False) -> "Job":
        config = TrainConfig(data=tuple(map(str, listed(data))), out=Path(out).expanduser(), **with_preset(options))
        check_config(config)
        with_images = RECIPES[config.recipe].stage2.images and not dry
        found = validate_dataset(data, config, partial(horizon_for, config), with_images)
        found.findings.require_none()
        assert found.dataset and found.goal
        dataset = found.dataset
        size = size_for(config, dataset)
        samples = Samples(dataset, horizon_for(config, dataset), config.held_out, found.goal.channels)
        remarks = [
            *(f"Warning: {warning}" for warning in found.findings.warnings),
            f"The goal is {found.goal.description}.",
        ]
        card, stage1 = make_card(config, size, samples, found.goal.units), None
        if config.match_parameters:
            card = matched_to_lit(card)
        if config.from_stage1:
            held_out = [dataset.episodes[position].index for position in samples.held_out_episodes]
            stage1 = stage1_of(config.from_stage1, card, held_out)
            config = replace(config, stage1_steps=stage1.training["step"])
        return cls(config, size, samples, card, stage1, remarks)

    def build(self, source: str | None = None) -> tuple[Policy, TrainableHost]:
        try:
            return self.card.build(start=partial(start_from, source) if source else None)
        except ValueError as error:
            raise RobolitError(f"The host could not be built: {error}") from None

    def plan(self, on_cpu: bool) -> Plan:
        return make_plan(self.config, self.size, self.samples.dataset, on_cpu)

    def identity(self, plan: Plan) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "dataset": self.samples.dataset.fingerprint,
            "plan": settled(plan),
            "policy": self.card.identity(),
            "stage1_from": self.stage1.training["run"] if self.stage1 else None,
        }

    def family(self, plan: Plan) -> str:
        """Runs of one family differ in their seed alone."""
        return digest(self.identity(replace(plan, seed=0)) | {"stage1_from": None})
