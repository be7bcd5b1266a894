"""Whatever is to be scored, in one form: a run of ours, a LeRobot checkpoint, or a function."""

import hashlib
import inspect
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from robolit.data.augment import IMITATED_AXES
from robolit.errors import RobolitError
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import Query, Robot
from robolit.hub import folder_or_download
from robolit.policy.checkpoint import CONFIG
from robolit.policy.trained import TrainedPolicy, best_device, load
from robolit.storage import digest, read_json
from robolit.training.card import PolicyCard


@dataclass(frozen=True)
class Entrant:
    predict: Callable[[Sequence[Query]], Iterable[np.ndarray]]
    # Its "name"; its "id", which shards share; and its "family", which seeds share.
    identity: dict[str, Any]
    cameras: tuple[str, ...] | None  # None: whichever the benchmark has
    execute_steps: int
    looks_at_every_step: bool = False
    # What it was trained on, where that is known.
    image_size: tuple[int, ...] | None = None
    state_size: int | None = None
    action_size: int | None = None
    fps: float | None = None
    origin: dict[str, str] = field(default_factory=dict)
    instructions: list[str] = field(default_factory=list)

    def require_fit(self, robot: Robot) -> None:
        state, action = len(robot.state_names), len(robot.action_names)
        if (self.state_size or state, self.action_size or action) != (state, action):
            raise RobolitError(
                f"This policy reads a state of {self.state_size or 0} numbers and gives actions of {self.action_size}; "
                f"{robot.simulator} has {state} and {action}. Train it on a dataset from {robot.simulator}."
            )
        if self.fps not in (None, robot.fps):
            raise RobolitError(f"This policy was trained at {self.fps:g} Hz; {robot.simulator} runs at {robot.fps}.")


def _weights_id(folder: Path) -> str:
    hashes = []
    for path in sorted([*folder.glob("model*.safetensors"), *folder.glob("policy_*.safetensors")]):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


def policy_name(card: PolicyCard, augment: bool) -> str:
    return card.recipe + "+language" * card.show_language + "+augment" * augment


def policy_family(run_family: str, step: int) -> str:
    return digest([run_family, step])


def identity_of(policy: TrainedPolicy) -> dict[str, Any]:
    card, training = policy.card, policy.checkpoint.training
    return {
        "name": policy_name(card, training["augment"]),
        "id": digest(policy.checkpoint.description),
        "family": policy_family(training["family"], training["step"]),
        "host": card.host,
        "recipe": card.recipe,
        **{key: training[key] for key in ("augment", "seed", "step", "steps", "dataset")},
        "trained_render": card.origin.get("render"),
        "trained_execute_steps": card.execute_steps,
        "seen_axes": list(IMITATED_AXES) if training["augment"] else [],
    }


def untrained(card: PolicyCard, config: EvalConfig) -> Entrant:
    """What its card alone says of a policy: enough to plan its evaluation."""
    if (config.execute_steps or 0) > card.horizon:
        raise RobolitError(f"--execute-steps is {config.execute_steps}, but a chunk has {card.horizon} actions.")
    return Entrant(
        lambda queries: (),
        {},
        tuple(card.cameras) if card.stages.stage2.images else (),
        config.execute_steps or card.execute_steps,
        image_size=next(iter(card.cameras.values()), None),
        state_size=len(card.state_range.low),
        action_size=len(card.action_range.low),
        fps=card.fps,
        origin=card.origin,
        instructions=card.instructions,
    )


def _ours(policy: TrainedPolicy, config: EvalConfig) -> Entrant:
    return replace(untrained(policy.card, config), predict=policy.predict_batch, identity=identity_of(policy))


def _lerobot(folder: Path, config: EvalConfig) -> Entrant:
    from robolit.policy.lerobot_policy import LeRobotPolicy

    policy = LeRobotPolicy(folder, config.device or best_device(), config.execute_steps)
    state = policy.config.robot_state_feature
    weights = _weights_id(folder)
    return Entrant(
        policy.predict_batch,
        {"name": policy.config.type, "id": weights, "family": weights},
        tuple(policy.cameras),
        policy.execute_steps,
        looks_at_every_step=policy.has_memory,
        image_size=next(iter(policy.cameras.values()), None),
        state_size=state.shape[0] if state else None,
        action_size=policy.config.action_feature.shape[0],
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
    return Entrant(predict, identity, tuple(config.cameras) or None, config.execute_steps or 1)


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
