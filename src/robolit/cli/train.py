from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

import tyro

import robolit
from robolit.cli.common import Config, Json, JsonObject, flags_in, parse, report, typed, with_config
from robolit.errors import RobolitError
from robolit.training.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(TrainConfig):
    host_options: JsonObject = field(default_factory=dict)
    """Changes to the host's own options, such as '{"image_size": 112}'."""
    interface: JsonObject = field(default_factory=dict)
    """Changes to the sizes of the latent interface, such as '{"latents": 16}'."""
    joints: JsonObject = field(default_factory=dict)
    """Where names differ, the URDF's joint for each channel, such as '{"motor1": "shoulder_pan"}'."""
    config: Config = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class Options(TrainingOptions):
    """Train a policy, both stages in one go. The same command again resumes it."""

    dry_run: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Only print each stage's parameters and estimated memory. It loads no weights."""
    devices: int = 1
    """With --dry-run, the number of GPUs to estimate for."""


def _estimates(stages: list[Any]) -> str:
    lines = [
        f"Stage {x.stage}: {x.steps:,} steps of {x.batch_size}, {x.samples_at_once} at once on each device. "
        f"{x.learning:,} of {x.parameters:,} parameters learn.\n  About {x.memory_gb:.1f} GB on each device: weights "
        f"{x.weights_gb:.1f}, gradients and optimiser {x.optimizer_gb:.1f}, activations {x.activations_gb:.1f}."
        for x in stages
    ]
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    flags = flags_in(arguments := with_config(Options, arguments))
    parsed = parse(Options, "train", ["--out", "."] * ("dry_run" in flags and "out" not in flags) + arguments)
    options = typed(parsed, TrainConfig, flags)
    if parsed.dry_run:
        stages = robolit.dry_run(**options, devices=parsed.devices)
        return report({"stages": list(map(asdict, stages))}, _estimates(stages), parsed.json)
    if parsed.devices != 1:
        raise RobolitError("--devices is for --dry-run. To train on several, use `accelerate launch -m robolit train`.")
    result = robolit.train(**options)
    from accelerate import PartialState

    from robolit.training.held_out import describe

    text = f"Trained {result.steps:,} steps: {describe(result.held_out)}.\nThe policy is {result.checkpoint}"
    if PartialState().is_main_process:
        report(asdict(result), text, parsed.json)
    PartialState().destroy_process_group()
