"""Weights that a new run takes over: another run's Stage 1, or a post-trained host."""

from pathlib import Path
from typing import Any

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost, host_class
from robolit.hub import folder_or_download
from robolit.parts import to_json
from robolit.policy.checkpoint import CONFIG, WEIGHTS, Checkpoint
from robolit.policy.config import PolicyConfig
from robolit.policy.loading import lerobot_checkpoint
from robolit.policy.run import MANIFEST, Run, find_checkpoint
from robolit.storage import differences, read_json
from robolit.training.resolve import checked
from robolit.training.stopping import stage1_length

# The types of LeRobot policy whose checkpoint chooses the host, of the same name, and its architecture.
CHOOSE_THEIR_HOST = ("act", "diffusion")


def with_start_options(given: dict[str, Any]) -> dict[str, Any]:
    """A new run's options, laid over those that the checkpoint of `--start-from` sets, such as its architecture."""
    if not given.get("start_from") or given.get("host", CHOOSE_THEIR_HOST[0]) not in CHOOSE_THEIR_HOST:
        return given
    if not (folder := lerobot_checkpoint(folder_or_download(given["start_from"], "model"))):
        return given
    if (host := given.get("host", read_json(folder / CONFIG).get("type"))) not in CHOOSE_THEIR_HOST:
        return given
    found = checked(host_class(host).options_for(folder, given) | {"host": host})  # type: ignore[attr-defined]
    return found | given | {"host_options": found["host_options"] | given.get("host_options", {})}


def start_from(source: str, host: TrainableHost) -> None:
    """Gives the host the weights of a run, or of upstream's own checkpoint: a folder or a Hub id."""
    folder = folder_or_download(source, "model")
    if not folder.is_dir():
        raise RobolitError(f"--start-from takes a folder or a Hub id, and there is no folder {source}.")
    if not ((folder / MANIFEST).exists() or ((folder / CONFIG).exists() and "robolit" in read_json(folder / CONFIG))):
        return host.adopt(str(lerobot_checkpoint(folder) or folder))
    stored = find_checkpoint(folder).tensors(WEIGHTS)
    try:
        host.load_state_dict({key.removeprefix("host."): x for key, x in stored.items() if key.startswith("host.")})
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise RobolitError(f"{source} is of another host, size or robot, or has LoRA adapters. {cause}") from None


def finished_stage1(folder: Path) -> Checkpoint | None:
    """The checkpoint with which a run's Stage 1 ended, if it has got so far."""
    if not (saved := Run(folder).saved_steps()) or not (manifest := Run(folder).manifest()):
        return None
    latest, stages = find_checkpoint(folder), manifest["config"]["stages"]
    limit = max(1, round(stages["steps"] / 2)) if stages["stage1_steps"] == "auto" else stages["stage1_steps"]
    step = stage1_length(limit, latest.training.get("stage1_losses", []))
    return find_checkpoint(folder, step) if latest.config.recipe.stage1 and step in saved else None


def stage1_identity(policy: PolicyConfig) -> dict[str, Any]:
    """What two policies must share for one's Stage 1 to serve the other."""
    recipe = {"stage1": to_json(policy.recipe.stage1), "transforms": to_json(policy.recipe.transforms)}
    return policy.identity() | {"recipe": recipe, "show_language": None, "size": None}


def stage1_of(source: str | Path, policy: PolicyConfig, held_out: list[int]) -> Checkpoint:
    """The finished Stage 1 of another run, if it is the Stage 1 that this run would train."""
    folder = Path(source).expanduser()
    if not policy.recipe.stage1:
        raise RobolitError(f"The recipe {policy.recipe.name} has no Stage 1, so it cannot use --from-stage1.")
    if not (folder / MANIFEST).exists():
        raise RobolitError(f"--from-stage1 takes a run's folder, and {source} has no {MANIFEST}.")
    if not (checkpoint := finished_stage1(folder)):
        raise RobolitError(f"{source} has no finished Stage 1.")
    theirs, ours = stage1_identity(checkpoint.config), stage1_identity(policy)
    if theirs["recipe"] != ours["recipe"]:
        name = checkpoint.config.recipe.name
        raise RobolitError(f"{source} is a {name} run, whose Stage 1 is not that of {policy.recipe.name}.")
    changed = differences(theirs, ours)
    if not set(held_out) <= set(checkpoint.training["held_out_episodes"]):
        changed.append("it trained on episodes that this run holds out")
    if changed:
        raise RobolitError(f"The Stage 1 of {source} does not fit this run: {'; '.join(changed)[:500]}.")
    return checkpoint
