"""Any LeRobot checkpoint, through its own processors, so that it can be scored on the same episodes as ours."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins
from safetensors import SafetensorError

from robolit.errors import RobolitError
from robolit.policy.lerobot_files import IMAGES, STATE
from robolit.policy.protocol import Query


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [])]


class LeRobotPolicy:
    def __init__(self, folder: Path, device: str, execute_steps: int | None) -> None:
        register_third_party_plugins()
        if not any(folder.glob("model*.safetensors")):  # Some policies would go on with random weights.
            raise RobolitError(f"{folder} has no model.safetensors.")
        try:
            self.config = config = PreTrainedConfig.from_pretrained(folder, cli_overrides=[f"--device={device}"])
            if execute_steps:
                config.n_action_steps = execute_steps
            policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
            overrides = {"device_processor": {"device": device}}
            before, after = make_pre_post_processors(config, folder, preprocessor_overrides=overrides)
        except (ValueError, RuntimeError, ImportError, OSError, SafetensorError) as error:
            raise RobolitError(f"LeRobot could not load {folder}: {' '.join(str(error).split())[:400]}") from None
        self._pipeline = (before, policy, after)
        self.execute_steps: int = getattr(config, "n_action_steps", 1)
        renamed = {new: old for step in before.steps for old, new in getattr(step, "rename_map", {}).items()}
        self.cameras = {
            renamed.get(key, key).removeprefix(IMAGES): tuple(feature.shape[1:])
            for key, feature in config.image_features.items()
            if "empty_camera" not in key
        }
        # One that reads a history, or blends its chunks, must see every step and keeps its own queue.
        self.has_memory = config.n_obs_steps > 1 or getattr(config, "temporal_ensemble_coeff", None) is not None
        self._per_slot: dict[int, Any] = {}
        self._draws_noise = False

    def _batch(self, queries: Sequence[Query]) -> dict[str, Any]:
        batch: dict[str, Any] = {STATE: torch.from_numpy(np.stack([np.asarray(query.state) for query in queries]))}
        for name in self.cameras:
            frames = torch.from_numpy(np.stack([np.asarray(query.images[name]) for query in queries]))
            batch[IMAGES + name] = frames.permute(0, 3, 1, 2).contiguous() / 255
        return batch | {"task": [query.instruction for query in queries]}

    def _chunks(self, queries: Sequence[Query]) -> np.ndarray:
        before, policy, after = self._pipeline
        return after(policy.predict_action_chunk(before(self._batch(queries)))).float().numpy()

    def _next_action(self, query: Query) -> np.ndarray:
        if query.slot not in self._per_slot:
            weights = self._pipeline[1].state_dict(keep_vars=True).values()
            self._per_slot[query.slot] = copy.deepcopy(self._pipeline, {id(tensor): tensor for tensor in weights})
        before, policy, after = self._per_slot[query.slot]
        if query.step == 0:
            for part in (before, policy, after):
                part.reset()
        return after(policy.select_action(before(self._batch([query])))).float().numpy()

    @torch.no_grad()
    def predict_batch(self, queries: Sequence[Query]) -> list[np.ndarray]:
        if not (self.has_memory or self._draws_noise):
            earlier = _random_state()
            chunks = self._chunks(queries)
            # Its noise can only be seeded for a whole call, so such a policy is asked one episode at a time.
            self._draws_noise = not all(map(torch.equal, earlier, _random_state()))
            if not self._draws_noise:
                return list(chunks)
        answers = []
        for query in queries:
            torch.manual_seed(query.seed)
            answers.append(self._next_action(query) if self.has_memory else self._chunks([query])[0])
        return answers
