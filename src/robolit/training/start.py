"""Weights that a new run takes over: another run's Stage 1, or a post-trained host."""

from dataclasses import replace
from pathlib import Path

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.hub import folder_or_download
from robolit.policy.checkpoint import CONFIG, WEIGHTS, Checkpoint
from robolit.policy.run import MANIFEST, Run, find_checkpoint
from robolit.storage import differences, read_json
from robolit.training.card import PolicyCard
from robolit.training.stopping import stage1_length


def start_from(source: str, host: TrainableHost) -> None:
    folder = folder_or_download(source, "model")
    if not folder.is_dir():
        raise RobolitError(f"--start-from takes a folder or a Hub id, and there is no folder {source}.")
    if not ((folder / MANIFEST).exists() or ((folder / CONFIG).exists() and "robolit" in read_json(folder / CONFIG))):
        return host.adopt(str(folder))
    stored = find_checkpoint(folder).tensors(WEIGHTS)
    try:
        host.load_state_dict({key.removeprefix("host."): x for key, x in stored.items() if key.startswith("host.")})
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise RobolitError(f"{source} is of another host, size or robot, or has LoRA adapters. {cause}") from None


def finished_stage1(folder: Path) -> Checkpoint | None:
    if not (saved := Run(folder).saved_steps()):
        return None
    first = read_json(folder / MANIFEST)["plan"]["stages"][0]
    step = stage1_length(first["steps"], find_checkpoint(folder).training.get("stage1_losses", []))
    return find_checkpoint(folder, step) if first["number"] == 1 and step in saved else None


def stage1_of(source: str | Path, card: PolicyCard, held_out: list[int]) -> Checkpoint:
    """The finished Stage 1 of another run, if it is the Stage 1 that this run would train."""
    folder = Path(source).expanduser()
    if not (folder / MANIFEST).exists():
        raise RobolitError(f"--from-stage1 takes a run's folder, and {source} has no {MANIFEST}.")
    if not (checkpoint := finished_stage1(folder)):
        raise RobolitError(f"{source} has no finished Stage 1.")
    theirs = checkpoint.card
    if theirs.stages.stage1 != card.stages.stage1:
        raise RobolitError(f"{source} is a {theirs.recipe} run, whose Stage 1 is not that of {card.recipe}.")
    ours = replace(card, recipe=theirs.recipe, show_language=theirs.show_language)
    changed = differences(theirs.identity(), ours.identity())
    if not set(held_out) <= set(checkpoint.training["held_out_episodes"]):
        changed.append("it trained on episodes that this run holds out")
    if changed:
        raise RobolitError(f"The Stage 1 of {source} does not fit this run: {'; '.join(changed)[:500]}.")
    return checkpoint
