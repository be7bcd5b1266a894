"""Reads what `lerobot-train` saved of an ACT or a Diffusion Policy, as data: none of its code is run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robolit.errors import RobolitError
from robolit.hosts.weights import read_tensors
from robolit.storage import read_json

STATE, ACTION = "observation.state", "action"
PIPELINES = ("policy_preprocessor.json", "policy_postprocessor.json")
NORMALIZERS = ("normalizer_processor", "unnormalizer_processor")
RENAME = "rename_observations_processor"
HARMLESS = (RENAME, "to_batch_processor", "device_processor")
BOUNDS = {"MIN_MAX": ("min", "max"), "QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90")}


@dataclass(frozen=True)
class SavedPolicy:
    """A policy's folder, its config.json, and its processors' steps by their registered names."""

    folder: Path
    config: dict[str, Any]
    steps: dict[str, dict[str, Any]]

    @classmethod
    def open(cls, folder: Path, kind: str) -> "SavedPolicy":
        """Refuses one that is not of the policy type `kind`, or whose actions a host could not reproduce."""
        config = read_json(folder / "config.json")
        if config.get("type") != kind:
            raise RobolitError(f"{folder} is a policy of the type {config.get('type')}, and this host is {kind}.")
        if not (folder / PIPELINES[0]).exists():
            raise RobolitError(
                f"{folder} has no {PIPELINES[0]}, which holds its normalisation. If an early LeRobot saved it, run "
                "`python -m lerobot.processor.migrate_policy_normalization` on it first."
            )
        listed = (step for name in PIPELINES for step in read_json(folder / name)["steps"])
        found = cls(folder, config, {step.get("registry_name") or step["class"]: step for step in listed})
        for name in found.steps.keys() - {*NORMALIZERS, *HARMLESS}:
            raise RobolitError(f"{folder} has the processor step {name}, which the host {kind} does not have.")
        if (others := [key for key, x in config["input_features"].items() if x["type"] != "VISUAL"]) != [STATE]:
            raise RobolitError(f"Besides images, the host {kind} reads {STATE} alone, and {folder} reads {others}.")
        return found

    @property
    def cameras(self) -> dict[str, str]:
        """Each camera's feature, by its name in the dataset, in the order that the model takes them."""
        renamed = self.steps[RENAME]["config"]["rename_map"] if RENAME in self.steps else {}
        recorded = {new: old for old, new in renamed.items()}
        keys = (key for key, feature in self.config["input_features"].items() if feature["type"] == "VISUAL")
        return {recorded.get(key, key).removeprefix("observation.").removeprefix("images."): key for key in keys}

    def shape(self, key: str) -> tuple[int, ...]:
        """Of a feature: (3, height, width) for a camera."""
        return tuple((self.config["input_features"] | self.config["output_features"])[key]["shape"])

    def units(self, key: str) -> tuple[Tensor, Tensor]:
        """A feature's offset and scale, each (channels,). The model works on (value - offset) / scale."""
        zero = torch.zeros(self.shape(key)[0], dtype=torch.float64)
        step = self.steps.get(NORMALIZERS[key == ACTION], {})
        if "state_file" not in step:
            return zero, zero + 1
        config, stored = step["config"], read_tensors(self.folder, step["state_file"])
        stats = {name.removeprefix(f"{key}."): x for name, x in stored.items() if name.rpartition(".")[0] == key}
        mode = config["norm_map"].get(config["features"][key]["type"], "IDENTITY")
        if mode == "IDENTITY" or not stats or key not in (ACTION, *config.get("normalize_observation_keys", [key])):
            return zero, zero + 1
        first, second = (zero + stats[name].flatten() for name in BOUNDS.get(mode, ("mean", "std")))
        if mode not in BOUNDS:
            return first, second + config["eps"]
        half = (second - first).where(second != first, config["eps"]) / 2
        return first + half, half
