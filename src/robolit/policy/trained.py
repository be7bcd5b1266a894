"""A trained policy, in the robot's own units."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robolit.data.limits import Limits
from robolit.errors import RobolitError, UnknownInstruction, unknown
from robolit.hub import folder_or_download
from robolit.method import Guidance, Observation
from robolit.policy.checkpoint import READER, Checkpoint
from robolit.policy.instructions import InstructionReader, SentenceModel
from robolit.policy.observations import Frames, observe
from robolit.policy.protocol import Query
from robolit.policy.run import find_checkpoint
from robolit.progress import note

ASPECT_TOLERANCE = 0.02


class TrainedPolicy:
    """A checkpoint that is ready to act. `robolit.load` makes one."""

    @torch.inference_mode(False)  # Weights made in that mode could never be used outside it.
    def __init__(self, checkpoint: Checkpoint, device: str | torch.device, trust_code: bool = False) -> None:
        training = checkpoint.training
        if training["stage"] == 1:
            raise RobolitError(
                f"{checkpoint.folder} is from Stage 1, which cannot act without being told the goal. "
                "Repeat the run's `robolit train` command to finish it."
            )
        if training["step"] < training["steps"]:
            note(f"{checkpoint.folder} is from step {training['step']:,} of {training['steps']:,}.")
        self.checkpoint, self.config = checkpoint, checkpoint.config
        self.model, self.host = checkpoint.restore(trust_code)
        self._reader = None
        if self.config.reader != "none":
            self._reader = InstructionReader(self.config.instructions, SentenceModel(checkpoint.folder / READER))
        try:
            self.model.requires_grad_(False).eval().to(device)
        except (RuntimeError, AssertionError) as error:
            raise RobolitError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from None

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.model.parameters()).device

    @property
    def cameras(self) -> tuple[str, ...]:
        """Those that it looks at: none, if it is blind."""
        return self.config.cameras if self.model.stage.images else ()

    @property
    def limits(self) -> Limits:
        """How far and how fast its demonstrations moved, in the dataset's units."""
        if not self.config.limits:
            raise RobolitError(
                f"{self.checkpoint.folder} does not record how far its demonstrations moved. Retrain it."
            )
        return self.config.limits

    def require_cameras_left(self, absent: Sequence[str]) -> None:
        """Refuses to do without cameras that it does not have, or without all of them."""
        for name in set(absent) - self.config.image_sizes.keys():
            raise unknown("camera", name, self.config.image_sizes)
        if self.cameras and set(self.cameras) <= set(absent):
            raise RobolitError(f"The policy needs at least one of its cameras: {', '.join(self.cameras)}.")

    def understand(self, instruction: str) -> str:
        """The instruction as the policy takes it: with a reader, the trained one that it means.

        Raises:
            UnknownInstruction: If it has a reader, and the text means none of its instructions.
        """
        if not isinstance(instruction, str):
            raise RobolitError(f"The instruction must be text, not {instruction!r}.")
        return self._reader(instruction) if self._reader else instruction

    def warm_up(
        self,
        absent: Sequence[str] = (),
        instruction: str | None = None,
        sizes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """One prediction on black images. The first is slow, and shows what would fail."""
        self.require_cameras_left(absent)
        if instruction is None:  # Any may come, so a reader is loaded too.
            instruction = self.config.instructions[0] if self._reader else "wait"
            with suppress(UnknownInstruction):
                self.understand(f"now {instruction}")
        images = {
            name: np.zeros((*size, 3), np.uint8) for name, size in {**self.config.image_sizes, **(sizes or {})}.items()
        }
        self.predict({**images, **dict.fromkeys(absent)}, self.config.state_range.low, instruction, seed=0)

    def predict(
        self, images: Mapping[str, ArrayLike | None], state: ArrayLike, instruction: str, seed: int | None = None
    ) -> np.ndarray:
        """The next (horizon, action size) actions.

        Images are RGB bytes of shape (height, width, 3), or None for a camera that is absent. A seed fixes the
        sampling noise.
        """
        return self.predict_batch([Query(images, state, instruction, seed)])[0]

    def predict_batch(self, queries: Sequence[Query]) -> np.ndarray:
        """(queries, horizon, action size) actions, in the dataset's units."""
        states = self.config.state_range.normalize(np.stack([self._state(query.state) for query in queries]))
        frames = [self._frames(query.images) for query in queries]
        by_camera = {name: [found.get(name) for found in frames] for name in self.cameras}
        observation = self.observe(torch.from_numpy(states), [query.instruction for query in queries], by_camera)
        actions = self.sample(observation, [query.seed for query in queries])
        return self.config.action_range.restore(actions.cpu().numpy())

    def observe(self, state: Tensor, instructions: list[str], frames: Mapping[str, Frames]) -> Observation:
        """What the host reads, from a normalised (batch, state size) `state` and each camera's bytes."""
        instructions = [self.understand(instruction) for instruction in instructions]
        for camera, given in frames.items():
            for height, width in {frame.shape[-2:] for frame in given if frame is not None}:
                trained = self.config.image_sizes[camera]
                if not min(height, width) or abs(width * trained[0] / (height * trained[1]) - 1) > ASPECT_TOLERANCE:
                    raise RobolitError(
                        f"The image from {camera} is {height} high and {width} wide, but the policy was trained on "
                        f"{trained[0]} by {trained[1]}. Any size will do, in those proportions."
                    )
        return observe(self.host, Observation(state.to(self.device), instructions), frames)

    def sample(self, observation: Observation, seeds: Sequence[int | None], guidance: Guidance | None = None) -> Tensor:
        """Normalised actions for an observation that is already normalised and resized."""
        generators = [None if seed is None else torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack([torch.randn(self.host.noise_shape, generator=generator) for generator in generators])
        seen, frame = observation, self.config.hand_frame
        if frame:
            seen, guidance = frame.observe(observation), guidance and frame.guided(guidance, observation)
        bf16 = self.checkpoint.training.get("precision") == "bf16" and self.device.type == "cuda"
        with torch.autocast("cuda", torch.bfloat16) if bf16 else nullcontext():
            actions = self.model.sample(seen, noise.to(self.device), guidance=guidance).float()
        actions = frame.restore(actions, observation) if frame else actions
        if not actions.isfinite().all():
            raise RobolitError("The policy's actions are not finite. Is the state in the units of its dataset?")
        return actions

    def _state(self, state: ArrayLike) -> np.ndarray:
        values, names = np.asarray(state), self.config.state_names
        if values.shape != (len(names),) or values.dtype.kind not in "fiu":
            raise RobolitError(
                f"The state must be {len(names)} numbers ({', '.join(names)}), not {values.dtype} {values.shape}."
            )
        if not np.isfinite(values).all():
            raise RobolitError(f"The state is not finite: {values.tolist()}.")
        return values

    def _frames(self, images: Mapping[str, ArrayLike | None]) -> dict[str, Tensor]:
        if not self.cameras:
            return {}
        for name in images.keys() - set(self.cameras):
            raise unknown("camera", name, self.cameras)
        frames = {}
        for name in self.cameras:
            if name not in images:
                raise RobolitError(f"No image from the camera {name}. If it is absent, give None for it.")
            if images[name] is None:
                continue
            image = np.asarray(images[name])
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
                raise RobolitError(
                    f"The image from {name} must be RGB uint8 of shape (height, width, 3), "
                    f"not {image.dtype} of shape {image.shape}."
                )
            frames[name] = torch.from_numpy(image.copy()).permute(2, 0, 1)
        return frames


def best_device() -> str:
    """A GPU if there is one, and else the CPU."""
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def load(
    run: str | Path, *, checkpoint: int | None = None, device: str | None = None, trust_code: bool = False
) -> TrainedPolicy:
    """Loads a trained policy.

    Args:
        run: A run's folder, a checkpoint's folder, or a Hub id.
        checkpoint: The step of the run's checkpoint. Default: the latest.
        device: Default: a GPU if there is one.
        trust_code: Lets it import an outside host that is neither registered nor imported already.
    """
    found = find_checkpoint(folder_or_download(run, "model"), checkpoint)
    return TrainedPolicy(found, device or best_device(), trust_code)
