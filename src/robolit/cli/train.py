from dataclasses import asdict, dataclass, field
from json import dumps, loads
from typing import Annotated, Any

import tyro

import robolit
from robolit.cli.common import Json, parse, report
from robolit.training.config import TrainConfig


def _json_object(words: list[str]) -> dict[str, Any]:
    if not isinstance(value := loads(words[0]), dict):
        raise ValueError("expected a JSON object, such as '{\"latents\": 16}'")
    return value


JsonObject = Annotated[
    dict[str, Any],
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="JSON",
        instance_from_str=_json_object,
        is_instance=lambda value: isinstance(value, dict),
        str_from_instance=lambda value: [dumps(value)],
    ),
]


@dataclass(frozen=True)
class Options(TrainConfig):
    """Train a policy, both stages in one go. The same command again resumes it."""

    host_options: JsonObject = field(default_factory=dict)
    """Changes to the host's own options, such as '{"image_size": 112}'."""
    interface: JsonObject = field(default_factory=dict)
    """Changes to the sizes of the latent interface, such as '{"latents": 16}'."""
    json: Json = False


def main(arguments: list[str]) -> None:
    options = asdict(parse(Options, "train", arguments))
    as_json = options.pop("json")
    result = robolit.train(**options)
    from robolit.training.held_out import describe

    text = f"Trained {result.steps:,} steps: {describe(result.held_out)}.\nThe policy is {result.checkpoint}"
    report(asdict(result), text, as_json)
