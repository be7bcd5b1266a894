"""A checkpoint is a LeRobot policy folder, with the optimiser's state beside it."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.method import Policy
from robolit.storage import atomic, check_format, digest, read_json, write_json
from robolit.training.card import PolicyCard
from robolit.training.lerobot_files import lerobot_config, processors

FORMAT_VERSION = 1
CONFIG, WEIGHTS, OPTIMIZER, ASSETS = "config.json", "model.safetensors", "optimizer.safetensors", "host"


def _seal(description: dict[str, Any]) -> dict[str, str]:
    """Ties the tensor files to their configuration: weights of the same shapes may be another policy's."""
    return {"robolit": digest(description)}


def save_checkpoint(
    folder: Path,
    card: PolicyCard,
    training: dict[str, Any],
    host: TrainableHost,
    weights: dict[str, Tensor],
    optimizer: dict[str, Tensor],
) -> None:
    description = {"format_version": FORMAT_VERSION, "policy": asdict(card), "training": training}
    with atomic(folder) as draft:
        draft.mkdir(parents=True)
        write_json(draft / CONFIG, lerobot_config(card) | {"robolit": description})
        for name, tensors in ((WEIGHTS, weights), (OPTIMIZER, optimizer)):
            # Cloned, since safetensors refuses tied weights.
            unshared = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
            save_file(unshared, draft / name, metadata=_seal(description))
        for pipeline in processors(card, "cpu"):
            pipeline.save_pretrained(draft, config_filename=f"{pipeline.name}.json")
        host.save_assets(draft / ASSETS)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    description: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        description = read_json(folder / CONFIG).get("robolit")
        if not isinstance(description, dict):
            raise RobolitError(f"{folder} was not written by `robolit train`: its {CONFIG} has no robolit entry.")
        check_format(description, folder / CONFIG, FORMAT_VERSION)
        checkpoint = cls(folder, description)
        checkpoint.tensors(WEIGHTS, header_only=True)
        return checkpoint

    @property
    def card(self) -> PolicyCard:
        return PolicyCard.from_json(self.description["policy"])

    @property
    def training(self) -> dict[str, Any]:
        """The "run" that saved it, its "stage", "step" and "steps", and the run's "seed", "augment" and "dataset"."""
        return self.description["training"]

    def tensors(self, name: str, header_only: bool = False) -> dict[str, Tensor]:
        path = self.folder / name
        fix = "Restore it, or delete the checkpoint's folder to fall back on the one before."
        try:
            with safe_open(path, "pt") as file:
                if file.metadata() != _seal(self.description):
                    raise RobolitError(f"{path} does not belong with the {CONFIG} beside it. {fix}")
                return {} if header_only else {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except FileNotFoundError:
            raise RobolitError(f"{path} is missing. {fix}") from None
        except SafetensorError as error:
            raise RobolitError(f"{path} is cut short or damaged ({error}). {fix}") from None

    def load_into(self, policy: Policy, prefixes: tuple[str, ...] = ("",)) -> None:
        """Sets every tensor whose name starts with one of the prefixes, or fails."""
        stored = {name: tensor for name, tensor in self.tensors(WEIGHTS).items() if name.startswith(prefixes)}
        others = {name: tensor for name, tensor in policy.state_dict().items() if not name.startswith(prefixes)}
        try:
            policy.load_state_dict(stored | others)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise RobolitError(f"{self.folder / WEIGHTS} does not fit its host. {cause}") from None

    def copy_to(self, folder: Path) -> None:
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)

    def restore(self) -> tuple[Policy, TrainableHost]:
        """The policy, offline, on the CPU."""
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
            policy, host = self.card.build(self.folder / ASSETS)
        self.load_into(policy)
        return policy, host
