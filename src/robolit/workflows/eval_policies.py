"""Whatever is to be scored, in one form: a run of ours, a LeRobot checkpoint, or a function."""

import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robolit.errors import RobolitError
from robolit.evaluation.config import EvalConfig
from robolit.hosts import TrainableHost
from robolit.hub import folder_or_download
from robolit.policy.acting import ActingPolicy
from robolit.policy.blending import blended
from robolit.policy.config import PolicyConfig
from robolit.policy.loading import lerobot_checkpoint, load
from robolit.policy.protocol import EvalPolicy, Query
from robolit.policy.trained import TrainedPolicy
from robolit.storage import digest

if TYPE_CHECKING:
    from robolit.policy.lerobot_policy import LeRobotPolicy


def policy_name(policy: PolicyConfig, augmentation: str) -> str:
    """What reports call a policy of ours, such as `lit` or `lit+strong`. The mild augmentation is `+augment`."""
    suffix = {"none": "", "mild": "+augment"}.get(augmentation, f"+{augmentation}")
    return policy.recipe.name + "+language" * policy.show_language + suffix


def policy_family(run_family: str, step: int) -> str:
    """What the seeds of one experiment share at one training step, so that `compare` pools them."""
    return digest([run_family, step])


def identity_of(policy: Any) -> dict[str, Any]:
    """What results store of a loaded policy. An evaluation resumes only if all of it is the same."""
    if not isinstance(policy, TrainedPolicy):
        return policy.lerobot.identity
    trained, training = policy.config, policy.checkpoint.training
    return {
        "name": policy_name(trained, training["augmentation"]),
        "id": policy.checkpoint.id,
        "family": policy_family(training["family"], training["step"]),
        "host": trained.host,
        "recipe": trained.recipe.name,
        **{key: training[key] for key in ("augment", "seed", "step", "steps", "dataset")},
        "trained_render": trained.origin.get("render"),
        "trained_execute_steps": trained.execute_steps,
        "seen_axes": training["seen_axes"],
    }


def untrained(trained: PolicyConfig, config: EvalConfig) -> EvalPolicy:
    """What its config alone says of a policy: enough to plan its evaluation."""
    if (config.execute_steps or 0) > trained.horizon:
        raise RobolitError(f"--execute-steps is {config.execute_steps}, but a chunk has {trained.horizon} actions.")
    return EvalPolicy(
        lambda queries: (),
        trained.cameras if trained.recipe.stage2.images else (),
        config.execute_steps or trained.execute_steps,
        image_size=next(iter(trained.image_sizes.values()), None),
        state_size=trained.state_size,
        action_size=trained.action_size,
        fps=trained.fps,
        origin=trained.origin,
        instructions=trained.instructions,
    )


def _ours(policy: TrainedPolicy, config: EvalConfig) -> EvalPolicy:
    predict = blended(policy.predict_batch, policy.blender)
    known = untrained(policy.config, config)
    return replace(known, predict_batch=predict, identity=identity_of(policy), history=policy.history)


def _lerobot(policy: "LeRobotPolicy") -> EvalPolicy:
    state = policy.config.robot_state_feature
    return EvalPolicy(
        policy.predict_batch,
        tuple(policy.cameras),
        policy.execute_steps,
        has_memory=policy.has_memory,
        identity=policy.identity,
        image_size=next(iter(policy.cameras.values()), None),
        state_size=state.shape[0] if state else None,
        action_size=policy.config.action_feature.shape[0],
    )


def _function(function: Callable[..., Any], config: EvalConfig) -> EvalPolicy:
    takes_seed = "seed" in inspect.signature(function).parameters

    def predict(queries: Sequence[Query]) -> list[np.ndarray]:
        return [
            np.asarray(function(q.images, q.state, q.instruction, **({"seed": q.seed} if takes_seed else {})))
            for q in queries
        ]

    name = getattr(function, "__name__", type(function).__name__)
    return EvalPolicy(predict, tuple(config.cameras) or None, identity={"name": name})


def as_eval_policy(
    policy: str | Path | ActingPolicy | EvalPolicy | Callable[..., Any], config: EvalConfig
) -> EvalPolicy:
    """Loads a run or a LeRobot checkpoint, by its folder or Hub id, or wraps a loaded policy or a function."""
    if isinstance(policy, str | Path):
        if theirs := lerobot_checkpoint(folder := folder_or_download(policy, "model"), config.checkpoint):
            from robolit.policy.lerobot_policy import LeRobotPolicy

            device = config.device or TrainableHost.best_device()
            return _lerobot(LeRobotPolicy(theirs, device, config.execute_steps, config.trust_code))
        policy = load(folder, checkpoint=config.checkpoint, device=config.device, trust_code=config.trust_code)
    elif config.checkpoint is not None:
        raise RobolitError("--checkpoint chooses among the checkpoints in a folder made by `robolit train`.")
    if isinstance(policy, TrainedPolicy):
        return _ours(policy, config)
    if isinstance(policy, ActingPolicy):
        if config.execute_steps:
            raise RobolitError("A LeRobot policy takes execute_steps as it loads. Give its folder instead.")
        return _lerobot(policy.lerobot)  # type: ignore[attr-defined]
    given = _function(policy, config) if callable(policy) else policy
    if not isinstance(given, EvalPolicy):
        raise RobolitError(f"{policy!r} is no policy. Give a folder, a Hub id, a function or an EvalPolicy.")
    # Nothing shows that two functions are one policy, unless the user names them alike.
    known_as = config.name or uuid.uuid4().hex
    identity = {"name": "policy", "id": known_as, "family": known_as} | given.identity
    return replace(given, identity=identity, execute_steps=config.execute_steps or given.execute_steps)
