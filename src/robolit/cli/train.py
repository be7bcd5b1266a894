from dataclasses import asdict, dataclass, field

import robolit
from robolit.cli.common import Json, JsonObject, parse, report
from robolit.training.config import TrainConfig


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
