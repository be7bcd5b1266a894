from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import robolit
from robolit.cli.common import Json, given_options, report
from robolit.config import SECTIONS
from robolit.errors import RobolitError

SUMMARY = "Train a policy, both stages in one go. The same command again resumes it."


@dataclass(frozen=True)
class CommandOptions:
    """Options of the command that are no part of a run."""

    config: Path | None = None
    """A YAML or JSON file of these options. Flags take precedence."""
    json: Json = False
    dry_run: bool = False
    """Only print each stage's parameters and estimated memory. It loads no weights."""
    devices: int = 1
    """With --dry-run, the number of GPUs to estimate for."""


GROUPS = SECTIONS | {"command": CommandOptions}


def _estimates(stages: list[Any]) -> str:
    lines = [
        f"Stage {x.stage}: {x.steps:,} steps of {x.batch_size}, {x.samples_at_once} at once on each device. "
        f"{x.learning:,} of {x.parameters:,} parameters learn.\n  About {x.memory_gb:.1f} GB on each device: weights "
        f"{x.weights_gb:.1f}, gradients and optimiser {x.optimizer_gb:.1f}, activations {x.activations_gb:.1f}."
        for x in stages
    ]
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    """Runs `robolit train`."""
    options = given_options("train", SUMMARY, GROUPS, arguments)
    as_json, devices = options.pop("json", False), options.pop("devices", 1)
    if options.pop("dry_run", False):
        stages = robolit.dry_run(**options, devices=devices)
        return report({"stages": list(map(asdict, stages))}, _estimates(stages), as_json)
    if devices != 1:
        raise RobolitError("--devices is for --dry-run. To train on several, use `accelerate launch -m robolit train`.")
    result = robolit.train(**options)
    from accelerate import PartialState

    from robolit.training.held_out import describe

    text = f"Trained {result.steps:,} steps: {describe(result.held_out)}.\nThe policy is {result.checkpoint}"
    if PartialState().is_main_process:
        report(asdict(result), text, as_json)
    PartialState().destroy_process_group()
