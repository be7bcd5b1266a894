"""A run beside its dataset: a new one, or the one that its folder holds, with the settings that it stored."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import parse_flag_from_env

from robolit.config import SECTIONS, DataConfig, PolicyOptions, TrainConfig
from robolit.data.config import DataOptions
from robolit.data.samples import Samples
from robolit.data.validation import Sources, ValidatedDataset, validate_dataset
from robolit.errors import RobolitError
from robolit.hosts import host_class
from robolit.hosts.base import with_changes
from robolit.options import listed
from robolit.parts import from_json, to_json
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.config import PolicyConfig
from robolit.policy.migration import FORMAT_VERSION
from robolit.policy.run import Run
from robolit.provenance import library_versions
from robolit.registry import GOALS
from robolit.storage import differences, digest
from robolit.training.resolve import Options, checked, data_options, identity, layered, recipe_of, resolve
from robolit.training.robust import DESIGN_OPTIONS, LIT_ROBUST, suits, usual_host
from robolit.training.start import stage1_of, with_start_options

# Files may move. What they hold is compared instead.
LOCATIONS = ("data", "urdf", "calibration", "from_stage1")
# These hold only for the command that gives them: an upload or trust is never inherited.
NOT_INHERITED = {"tracker": None, "device": "auto", "trust_code": False}


def stored_config(manifest: dict[str, Any], trusted: bool = False, whole: bool = False) -> TrainConfig:
    """The config in a run's manifest. It is refused if it must be `whole`, and some part's code cannot be had."""
    GOALS.get(goal if isinstance(goal := manifest["config"]["data"].get("goal"), str) else "pose", trusted)
    kinds: dict[str, Any] = SECTIONS | {"policy": PolicyConfig}
    return TrainConfig(**{name: from_json(x, manifest["config"][name], trusted, whole) for name, x in kinds.items()})


def disagreements(manifest: dict[str, Any], given: Options) -> list[str]:
    """In words, where the given options are neither what a stored run was given nor what it settled on."""
    config, lines = stored_config(manifest), []
    settled = {name: value for section in to_json(config).values() for name, value in section.items()}
    settled["backbone"] = config.policy.host_options.get("backbone")
    settled["pose_weight"] = next((x.weight for x in config.policy.recipe.stage2.losses if x.name == "pose"), None)
    recipe = config.policy.recipe
    idle = [name for name in given if name.startswith("stage1_") and not recipe.stage1]
    idle += ["augment", "augmentation"] * (not recipe.stage2.images)
    if "from_stage1" in given:  # A run that has lent its Stage 1 may since have been deleted.
        lender = Run(given["from_stage1"].expanduser()).manifest() or {"id": manifest["stage1_from"] or "missing"}
        lines += differences(manifest["stage1_from"], lender["id"], "from_stage1")
    for name, value in to_json(given).items():
        first = manifest["options"].get(name)
        if name in (*LOCATIONS, *idle, *vars(config.runtime)) or value == first or (name, value) == ("cache", "auto"):
            continue
        stored = settled[name]
        if name in ("host_options", "interface"):
            value = to_json(with_changes(name, stored, value))
        elif name in ("recipe", "augmentation"):
            stored = stored["name"] if isinstance(value, str) else first if isinstance(first, dict) else stored
        lines += differences(stored, value, name)
    return lines


def policy_samples(policy: PolicyConfig, found: ValidatedDataset, held_out: float) -> Samples:
    """A dataset in the normalisation of a policy that exists already. One of another robot is refused."""
    found.findings.require_none()
    assert found.dataset and found.goal
    dataset, poses = found.dataset, found.goal.channels
    # Where a dataset's names could not be read, the channels were numbered.
    numbered = all(re.fullmatch(r".*\[\d+\]", name) for name in policy.state_names)
    names = policy.state_names if numbered and len(dataset.state_names) == policy.state_size else dataset.state_names
    theirs = (names, len(dataset.action_names), dataset.fps, len(poses.names) if poses else 0)
    if theirs != (ours := (policy.state_names, policy.action_size, policy.fps, len(policy.goal_names))):
        raise RobolitError(
            f"The run was trained on other data. Its state, size of action, rate and size of goal are {ours}; "
            f"the dataset's are {theirs}."
        )
    return Samples(
        dataset, policy.horizon, held_out, found.goal, (policy.state_range, policy.action_range, policy.goal_range)
    )


def trains_on_cpu(device: str, host: str) -> bool:
    """Whether `--device` wants no GPU, or there is none that the host can run on."""
    return device == "cpu" or parse_flag_from_env("ACCELERATE_USE_CPU") or host_class(host).best_device() == "cpu"


@dataclass(frozen=True)
class Experiment:
    """All that is settled before any weights are loaded."""

    given: Options
    config: TrainConfig
    samples: Samples
    remarks: list[str]  # on the dataset, for the user
    stored: dict[str, Any] | None = None  # the manifest of the run that it resumes
    stage1: Checkpoint | None = None  # another run's, that it has yet to take over

    @classmethod
    def of(
        cls, data: Sources, out: str | Path | None, options: Options, processes: int = 1, footage: bool = True
    ) -> "Experiment":
        """Reads the dataset, and settles the options.

        Without `out` no run is resumed, and without `footage` no video is checked.
        """
        given = checked(options | {"data": list(map(str, listed(data))), "out": Path(out or "").expanduser()})
        manifest = Run(given["out"]).manifest() if out else None
        return cls._resumed(given, manifest) if manifest else cls._new(with_start_options(given), footage, processes)

    @classmethod
    def _new(cls, given: Options, with_images: bool, processes: int) -> "Experiment":
        with_images = with_images and recipe_of(given).stage2.images
        if (host := usual_host(recipe_of(given))) != PolicyOptions.host:
            given = {"host": host} | given
        found = validate_dataset(
            given["data"], data_options(given), lambda x: layered(given, x)[0]["horizon"], with_images
        )
        found.findings.require_none()
        assert found.dataset and found.goal
        options, samples = _samples(given, found)
        if not given.keys() & DESIGN_OPTIONS and suits(samples):
            given = given | {"host": usual_host(LIT_ROBUST), "recipe": LIT_ROBUST.name}
            options, samples = _samples(given, found)
        on_cpu = trains_on_cpu(options.get("device", "auto"), str(options.get("host", PolicyOptions.host)))
        config = resolve(given, samples, on_cpu and not (options.get("fsdp") and processes > 1))
        stage1 = None
        if config.stages.from_stage1:
            stage1 = stage1_of(config.stages.from_stage1, config.policy, samples.held_out_indices)
            if stage1.training["step"] >= config.stages.steps:
                raise RobolitError(f"That Stage 1 took {stage1.training['step']} steps and leaves none. Raise --steps.")
            config = config.changed(stage1_steps=stage1.training["step"])
        return cls(given, config, samples, _remarks(found), stage1=stage1)

    @classmethod
    def _resumed(cls, given: Options, manifest: dict[str, Any]) -> "Experiment":
        run, trusted = Run(given["out"]), given.get("trust_code", False)

        def require_same(changed: list[str]) -> None:
            if changed:
                raise RobolitError(
                    f"{run.folder} holds different work: {'; '.join(changed)[:800]}. "
                    "Give only --data and --out to resume it, or choose another --out."
                )

        require_same(disagreements(manifest, given))
        config = stored_config(manifest, trusted, whole=True)
        host_class(config.policy.host, trusted or "host" in given)
        # Unless it is asked to, a resumed run deletes no checkpoint that it finds.
        keep = max(config.runtime.keep, len(run.saved_steps()) - bool(config.policy.recipe.stage1))
        movable = {name: value for name, value in given.items() if name in (*LOCATIONS, *vars(config.runtime))}
        config = config.changed(**NOT_INHERITED | {"keep": keep} | movable)
        options = DataOptions(**{field.name: getattr(config.data, field.name) for field in fields(DataOptions)})
        policy = config.policy
        options = replace(options, cameras=policy.cameras)  # Which ones count by default may have changed.
        found = validate_dataset(config.data.data, options, lambda _: policy.horizon, policy.recipe.stage2.images)
        if found.dataset:
            require_same(differences(manifest["dataset"], found.dataset.fingerprint, "dataset"))
        samples = policy_samples(policy, found, config.data.held_out)
        # Goals that are those it was trained on have their percentiles at -1 and 1, or do not move.
        spans = np.abs(np.percentile(samples.poses, [1, 99], axis=0))
        if policy.goal_range and not ((np.abs(spans - 1) < 1e-2).all(axis=0) | _is_still(samples.poses.numpy())).all():
            require_same(["its goal was worked out with another URDF or calibration"])
        lender = config.stages.from_stage1 if not run.saved_steps() else None
        stage1 = stage1_of(lender, policy, samples.held_out_indices) if lender else None
        return cls(given, config, samples, _remarks(found), manifest, stage1)

    def with_config(self, **options: Any) -> "Experiment":
        """The same, with other values for some of its settled options."""
        return replace(self, config=self.config.changed(**options))

    def manifest(self) -> dict[str, Any]:
        """What run.json is to hold. A resumed run keeps its `id`, and stores how it now runs."""
        fingerprint, lender = self.samples.dataset.fingerprint, self.stage1 and self.stage1.training["run"]
        new = {
            "format_version": FORMAT_VERSION,
            "id": digest([identity(self.config, fingerprint), lender]),
            "dataset": fingerprint,
            "stage1_from": lender,
            "options": to_json(self.given),
            "versions": library_versions(),
        }
        return (self.stored or new) | {"config": to_json(self.config)}


def _samples(given: Options, found: ValidatedDataset) -> tuple[Options, Samples]:
    """The options over their defaults, and the dataset at their horizon."""
    assert found.dataset
    options, _ = layered(given, found.dataset)
    wrist = {name: tuple(options.get(name, ())) for name in ("wrist_cameras", "wrist_mount")}
    held_out = options.get("held_out", DataConfig.held_out)
    return options, Samples(found.dataset, options["horizon"], held_out, found.goal, None, **wrist)


def _is_still(values: np.ndarray) -> np.ndarray:
    return np.ptp(np.percentile(values, [1, 99], axis=0), axis=0) < 0.5


def _remarks(found: ValidatedDataset) -> list[str]:
    assert found.goal
    return [*(f"Warning: {warning}" for warning in found.findings.warnings), f"The goal is {found.goal.description}."]
