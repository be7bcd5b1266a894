"""Any LeRobot checkpoint, through its own processors, so that it can be scored on the same episodes as ours."""

import copy
import hashlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.processor import ProcessorStep, ProcessorStepRegistry
from lerobot.utils.import_utils import register_third_party_plugins
from transformers import dynamic_module_utils

from robolit.errors import RobolitError
from robolit.policy.lerobot_files import IMAGES, STATE
from robolit.policy.protocol import Query
from robolit.storage import digest, read_json, write_json


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [])]


@contextmanager
def _no_questions() -> Iterator[None]:
    """Where LeRobot passes it no trust_remote_code, transformers asks on the terminal. With no time, it refuses."""
    seconds, dynamic_module_utils.TIME_OUT_REMOTE_CODE = dynamic_module_utils.TIME_OUT_REMOTE_CODE, 0
    try:
        yield
    finally:
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = seconds


def _with_imported_steps(file: Path, scratch: Path) -> str:
    """A processor's file, or a copy in which the outside classes that are imported already are registered ones.

    LeRobot would take those only under trust_remote_code, which lets a tokenizer's code in as well.
    """
    stored, name = read_json(file) if file.exists() else {}, file.name
    for step in stored.get("steps", []):
        module, _, member = step.get("class", "").rpartition(".")
        found = getattr(sys.modules.get(module), "__dict__", {}).get(member)
        if isinstance(found, type) and issubclass(found, ProcessorStep) and module.split(".")[0] != "lerobot":
            ProcessorStepRegistry.unregister(step["class"])
            ProcessorStepRegistry.register(step["class"])(type(member, (found,), {}))
            step["registry_name"] = step["class"]
            write_json(Path(name := str(scratch / file.name)), stored)
    return name


class LeRobotPolicy:
    """A LeRobot policy between its own two processors.

    Args:
        folder: The checkpoint.
        device: Where it computes.
        execute_steps: The actions executed of each chunk, or None for its own setting.
        trust_code: Whether its processors and tokenizers may import the outside code that they name.
    """

    def __init__(self, folder: Path, device: str, execute_steps: int | None, trust_code: bool = False) -> None:
        register_third_party_plugins()
        if not any(folder.glob("model*.safetensors")):  # Some policies would go on with random weights.
            raise RobolitError(f"{folder} has no model.safetensors.")
        try:
            with nullcontext() if trust_code else _no_questions(), tempfile.TemporaryDirectory() as scratch:
                # LeRobot overwrites what the checkpoint itself says of trust with this.
                self.config = config = PreTrainedConfig.from_pretrained(
                    folder, trust_remote_code=trust_code, cli_overrides=[f"--device={device}"]
                )
                if execute_steps:
                    config.n_action_steps = execute_steps
                policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
                files = {
                    f"{side}_config_filename": _with_imported_steps(folder / f"policy_{side}.json", Path(scratch))
                    for side in ("preprocessor", "postprocessor")
                }
                overrides = {"device_processor": {"device": device}}
                before, after = make_pre_post_processors(config, folder, preprocessor_overrides=overrides, **files)
        except Exception as error:  # A stranger's files can fail in any of LeRobot's libraries.
            if not trust_code and "trust_remote_code=True" in str(error):
                raise RobolitError(
                    f"{folder} needs outside code, and loading it would run it: {str(error).split('. ')[0][:300]}. "
                    "If you trust that code, pass --trust-code (in Python, trust_code=True)."
                ) from None
            raise RobolitError(f"LeRobot could not load {folder}: {' '.join(str(error).split())[:400]}") from None
        self._folder, self._pipeline = folder, (before, policy, after)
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

    @cached_property
    def identity(self) -> dict[str, str]:
        """What results store of it: its type as its name, and a digest of its weights."""
        hashes = []
        for path in sorted([*self._folder.glob("model*.safetensors"), *self._folder.glob("policy_*.safetensors")]):
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        return {"name": self.config.type, "id": digest(hashes), "family": digest(hashes)}

    def forget(self, slot: int) -> None:
        """Frees the memory of the episode in that slot."""
        self._per_slot.pop(slot, None)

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
        if fresh := query.slot not in self._per_slot:
            weights = self._pipeline[1].state_dict(keep_vars=True).values()
            self._per_slot[query.slot] = copy.deepcopy(self._pipeline, {id(tensor): tensor for tensor in weights})
        before, policy, after = self._per_slot[query.slot]
        if query.step == 0 or fresh:
            for part in (before, policy, after):
                part.reset()
        return after(policy.select_action(before(self._batch([query])))).float().numpy()

    @torch.no_grad()
    def predict_batch(self, queries: Sequence[Query]) -> list[np.ndarray]:
        """For each query a chunk of shape (steps, action size); of one step, if the policy has a memory."""
        if not (self.has_memory or self._draws_noise):
            earlier = _random_state()
            chunks = self._chunks(queries)
            # Its noise can only be seeded for a whole call, so such a policy is asked one episode at a time.
            self._draws_noise = not all(map(torch.equal, earlier, _random_state()))
            if not self._draws_noise:
                return list(chunks)
        answers = []
        for query in queries:
            if query.seed is not None:
                torch.manual_seed(query.seed)
            answers.append(self._next_action(query) if self.has_memory else self._chunks([query])[0])
        return answers
