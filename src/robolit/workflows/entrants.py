"""Whatever is to be scored, in one form: a run of ours, a LeRobot checkpoint, or a function."""

import hashlib
import inspect
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks.config import EvalConfig
from robolit.benchmarks.contract import Query
from robolit.benchmarks.libero import tasks
from robolit.data.augment import IMITATED_AXES
from robolit.deploy.trained import TrainedPolicy, best_device, load
from robolit.errors import RobolitError
from robolit.hub import folder_or_download
from robolit.storage import digest, read_json
from robolit.training.checkpoint import CONFIG


@dataclass(frozen=True)
class Entrant:
    predict: Callable[[Sequence[Query]], Iterable[np.ndarray]]
    # Its "name"; its "id", which shards share; and its "family", which seeds share.
    identity: dict[str, Any]
    cameras: tuple[str, ...]
    execute_steps: int
    looks_at_every_step: bool = False
    # What it was trained on, where that is known.
    image_size: tuple[int, ...] | None = None
    render: str | None = None
    instructions: list[str] = field(default_factory=list)


def _weights_id(folder: Path) -> str:
    hashes = []
    for path in sorted([*folder.glob("model*.safetensors"), *folder.glob("policy_*.safetensors")]):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


def _require_libero_shapes(state_size: int, action_size: int) -> None:
    if (state_size, action_size) != (len(tasks.STATE_NAMES), len(tasks.ACTION_NAMES)):
        raise RobolitError(
            f"This policy reads a state of {state_size} numbers and gives actions of {action_size}; LIBERO has "
            f"{len(tasks.STATE_NAMES)} and {len(tasks.ACTION_NAMES)}. Train it on a LIBERO dataset."
        )


def _ours(policy: TrainedPolicy, config: EvalConfig) -> Entrant:
    card, training = policy.card, policy.checkpoint.training
    _require_libero_shapes(len(card.state_range.low), len(card.action_range.low))
    if card.fps != tasks.FPS:
        raise RobolitError(f"This policy was trained at {card.fps:g} Hz, and LIBERO runs at {tasks.FPS}.")
    if (config.execute_steps or 0) > card.horizon:
        raise RobolitError(f"--execute-steps is {config.execute_steps}, but a chunk has {card.horizon} actions.")
    identity = {
        "name": card.recipe + "+language" * card.show_language + "+augment" * training["augment"],
        "id": digest(policy.checkpoint.description),
        "family": digest([training["family"], training["step"]]),
        "host": card.host,
        "recipe": card.recipe,
        **{key: training[key] for key in ("augment", "seed", "step", "steps", "dataset")},
        "trained_render": card.origin.get("render"),
        "trained_execute_steps": card.execute_steps,
        "seen_axes": list(IMITATED_AXES) if training["augment"] else [],
    }
    return Entrant(
        policy.predict_batch,
        identity,
        policy.cameras,
        config.execute_steps or card.execute_steps,
        image_size=next(iter(card.cameras.values()), None),
        render=card.origin.get("render"),
        instructions=card.instructions,
    )


def _lerobot(folder: Path, config: EvalConfig) -> Entrant:
    from robolit.deploy.lerobot_policy import LeRobotPolicy

    policy = LeRobotPolicy(folder, config.device or best_device(), config.execute_steps)
    state = policy.config.robot_state_feature
    _require_libero_shapes(state.shape[0] if state else len(tasks.STATE_NAMES), policy.config.action_feature.shape[0])
    weights = _weights_id(folder)
    return Entrant(
        policy.predict_batch,
        {"name": policy.config.type, "id": weights, "family": weights},
        tuple(policy.cameras),
        policy.execute_steps,
        looks_at_every_step=policy.has_memory,
        image_size=next(iter(policy.cameras.values()), None),
    )


def _function(function: Callable[..., Any], config: EvalConfig) -> Entrant:
    takes_seed = "seed" in inspect.signature(function).parameters

    def predict(queries: Sequence[Query]) -> list[np.ndarray]:
        return [
            np.asarray(function(q.images, q.state, q.instruction, **({"seed": q.seed} if takes_seed else {})))
            for q in queries
        ]

    # Nothing shows that two functions are one policy, unless the user names them alike.
    known_as = config.name or uuid.uuid4().hex
    identity = {"name": getattr(function, "__name__", type(function).__name__), "id": known_as, "family": known_as}
    return Entrant(predict, identity, tuple(config.cameras or tasks.CAMERAS), config.execute_steps or 1)


def enter(policy: str | Path | TrainedPolicy | Callable[..., Any], config: EvalConfig) -> Entrant:
    if isinstance(policy, str | Path):
        folder = folder_or_download(policy, "model")
        if not (folder / CONFIG).exists() or "robolit" in read_json(folder / CONFIG):
            return _ours(load(folder, checkpoint=config.checkpoint, device=config.device), config)
    if config.checkpoint is not None:
        raise RobolitError("--checkpoint chooses among the checkpoints in a folder made by `robolit train`.")
    if isinstance(policy, TrainedPolicy):
        return _ours(policy, config)
    return _function(policy, config) if callable(policy) else _lerobot(folder, config)
