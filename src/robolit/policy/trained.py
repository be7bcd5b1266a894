"""A trained policy, in the robot's own units."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robolit.data.limits import Limits
from robolit.errors import RobolitError, UnknownInstruction
from robolit.method import Guidance, Observation
from robolit.policy.acting import ActingPolicy
from robolit.policy.checkpoint import READER, Checkpoint
from robolit.policy.config import PolicyConfig
from robolit.policy.instructions import InstructionReader, SentenceModel
from robolit.policy.observations import Frames, observe
from robolit.policy.protocol import Query
from robolit.progress import note


class TrainedPolicy(ActingPolicy):
    """A checkpoint of ours that is ready to act. `robolit.load` makes one."""

    config: PolicyConfig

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

    def understand(self, instruction: str) -> str:
        """The instruction as the policy takes it: with a reader, the trained one that it means.

        Raises:
            UnknownInstruction: If it has a reader, and the text means none of its instructions.
        """
        instruction = super().understand(instruction)
        return self._reader(instruction) if self._reader else instruction

    def _usual_look(self) -> tuple[ArrayLike, str]:
        instruction = self.config.instructions[0] if self._reader else "wait"
        with suppress(UnknownInstruction):  # Any text may come, so the reader is loaded too.
            self.understand(f"now {instruction}")
        return self.config.state_range.low, instruction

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
            for frame in (frame for frame in given if frame is not None):
                self._require_proportions(camera, frame)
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


def best_device() -> str:
    """A GPU if there is one, and else the CPU."""
    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
