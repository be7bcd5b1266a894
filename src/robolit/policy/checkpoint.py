"""A checkpoint is a LeRobot policy folder, with the optimiser's state beside it."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.hosts.weights import aligned
from robolit.method import Policy
from robolit.parts import from_json, to_json
from robolit.policy.checksum import tensor_digest
from robolit.policy.config import PolicyConfig
from robolit.policy.instructions import save_sentence_model
from robolit.policy.lerobot_files import lerobot_config, processors
from robolit.policy.migration import FORMAT_VERSION, current_checkpoint
from robolit.storage import atomic, digest, read_json, write_json

CONFIG, WEIGHTS, OPTIMIZER, ASSETS = "config.json", "model.safetensors", "optimizer.safetensors", "host"
READER = f"{ASSETS}/reader"
FIX = "Restore it, or delete the checkpoint's folder to fall back on the one before."


def _seal(description: dict[str, Any]) -> dict[str, str]:
    """Ties the tensor files to their configuration: weights of the same shapes may be another policy's."""
    return {"robolit": digest(description)}


def _file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def save_checkpoint(
    folder: Path,
    config: PolicyConfig,
    training: dict[str, Any],
    host: TrainableHost,
    weights: dict[str, Tensor],
    optimizer: dict[str, Tensor],
) -> None:
    """Writes a checkpoint's folder, whole or not at all. `training` says where in which run it was saved."""
    tensors = {WEIGHTS: weights, OPTIMIZER: optimizer}
    with atomic(folder) as draft:
        draft.mkdir(parents=True)
        for pipeline in processors(config, "cpu"):
            pipeline.save_pretrained(draft, config_filename=f"{pipeline.name}.json")
        host.save_assets(draft / ASSETS)
        if config.reader != "none" and training.get("stage") != 1:
            save_sentence_model(config.reader, draft / READER)
        # Without these the policy would still run, with the wrong words or units.
        vital = sorted(
            [*draft.glob("*.safetensors"), *(path for path in draft.glob(f"{ASSETS}/**/*") if path.is_file())]
        )
        description = {
            "format_version": FORMAT_VERSION,
            "policy": to_json(config),
            "training": training,
            "tensors": {name: tensor_digest(named) for name, named in tensors.items()},
            "files": {path.relative_to(draft).as_posix(): _file_digest(path) for path in vital},
        }
        write_json(draft / CONFIG, lerobot_config(config) | {"robolit": description})
        for name, named in tensors.items():
            # Copied, since safetensors refuses tied weights.
            unshared = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in named.items()}
            save_file(unshared, draft / name, metadata=_seal(description))


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's folder. Its tensors are read, and checked, only when they are asked for."""

    folder: Path
    description: dict[str, Any]  # in today's format
    id: str  # a digest of the description as it was stored

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        """Refuses a folder whose small files are missing or changed."""
        description = read_json(folder / CONFIG).get("robolit")
        if not isinstance(description, dict):
            raise RobolitError(f"{folder} was not written by `robolit train`: its {CONFIG} has no robolit entry.")
        found = cls(folder, current_checkpoint(description, folder / CONFIG), digest(description))
        for name, expected in description["files"].items():
            if not (folder / name).is_file() or _file_digest(folder / name) != expected:
                raise RobolitError(f"{folder / name} is missing or changed. {FIX}")
        return found

    @cached_property
    def config(self) -> PolicyConfig:
        """The policy's settings. Reading them imports no outside code."""
        return from_json(PolicyConfig, self.description["policy"])

    @property
    def training(self) -> dict[str, Any]:
        """The "run" that saved it, its "stage", "step" and "steps", and the run's "seed", "augment" and "dataset"."""
        return self.description["training"]

    def tensors(self, name: str) -> dict[str, Tensor]:
        """Those of the file `WEIGHTS` or `OPTIMIZER`, if it is whole and belongs here."""
        path = self.folder / name
        try:
            with safe_open(path, "pt") as file:
                if file.metadata() != {"robolit": self.id}:
                    raise RobolitError(f"{path} does not belong with the {CONFIG} beside it. {FIX}")
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except FileNotFoundError:
            raise RobolitError(f"{path} is missing. {FIX}") from None
        except SafetensorError as error:
            raise RobolitError(f"{path} is cut short or damaged ({error}). {FIX}") from None
        if tensor_digest(tensors) != self.description["tensors"][name]:
            raise RobolitError(f"{path} is damaged: its checksum is wrong. {FIX}")
        return tensors

    def load_into(self, policy: Policy, prefixes: tuple[str, ...] = ("",)) -> None:
        """Sets every tensor whose name starts with one of the prefixes, or fails."""
        stored = {name: tensor for name, tensor in self.tensors(WEIGHTS).items() if name.startswith(prefixes)}
        others = {name: tensor for name, tensor in policy.state_dict().items() if not name.startswith(prefixes)}
        self._set(policy, stored | others)

    def _set(self, policy: Policy, weights: dict[str, Tensor]) -> None:
        # A large host is built with its backbone on the meta device, where nothing can be copied to.
        if assign := any(parameter.is_meta for parameter in policy.parameters()):
            weights = {name: aligned(tensor) for name, tensor in weights.items()}
        try:
            policy.load_state_dict(weights, assign=assign)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise RobolitError(f"{self.folder / WEIGHTS} does not fit its host. {cause}") from None

    def file_names(self) -> list[str]:
        """Those that training wrote, and none that were put beside them since."""
        pipelines = ("policy_preprocessor.json", "policy_postprocessor.json")
        return [CONFIG, WEIGHTS, OPTIMIZER, *pipelines, *self.description["files"]]

    def copy_to(self, folder: Path) -> None:
        """Copies all of its files."""
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)

    def restore(self, trusted: bool = False) -> tuple[Policy, TrainableHost]:
        """The policy, offline, on the CPU. Outside code that it names is imported only if it is `trusted`."""
        weights = self.tensors(WEIGHTS)  # First, since it shows that the config is the one that was saved.
        config = from_json(PolicyConfig, self.description["policy"], trusted=True) if trusted else self.config
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
            policy, host = config.build(self.folder / ASSETS, trusted=trusted)
        self._set(policy, weights)
        return policy, host
