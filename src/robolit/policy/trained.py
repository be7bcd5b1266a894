"""A trained policy, in the robot's own units."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robolit.data.limits import Limits
from robolit.errors import RobolitError, UnknownInstruction
from robolit.method import Guidance, Observation
from robolit.policy.acting import ActingPolicy
from robolit.policy.blending import Blender, Ensembler
from robolit.policy.checkpoint import READER, Checkpoint
from robolit.policy.config import PolicyConfig
from robolit.policy.history import History
from robolit.policy.instructions import InstructionReader, SentenceModel
from robolit.policy.observations import Frames, observe
from robolit.policy.protocol import Query
from robolit.progress import note


@dataclass
class _Episode:
    """What a stepwise policy keeps from one call to the next."""

    history: History
    blend: Blender
    next_step: int
    plan: list[np.ndarray] = field(default_factory=list)


class TrainedPolicy(ActingPolicy):
    """A checkpoint of ours that is ready to act. `robolit.load` makes one."""

    config: PolicyConfig

    @torch.inference_mode(False)  # Weights made in that mode could never be used outside it.
    def __init__(self, checkpoint: Checkpoint, device: str | torch.device | None, trust_code: bool = False) -> None:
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
        self.history, self._episodes = self.model.history, dict[int, _Episode]()
        self._reader = None
        if self.config.reader != "none":
            self._reader = InstructionReader(self.config.instructions, SentenceModel(checkpoint.folder / READER))
        try:
            self.model.requires_grad_(False).eval().to(device := device or self.host.best_device())
        except (RuntimeError, AssertionError) as error:
            raise RobolitError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from None

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.host.parameters()).device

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

    @property
    def stepwise(self) -> bool:
        """Whether it reads a history, or ensembles its chunks."""
        return bool(self.history) or self.host.ensembling is not None

    def blender(self) -> Blender:
        return super().blender() if self.host.ensembling is None else Ensembler(self.host.ensembling)

    def forget(self, slot: int) -> None:
        self._episodes.pop(slot, None)

    def answer(self, query: Query) -> np.ndarray:
        if not self.stepwise:
            return super().answer(query)
        self._look(query)  # One that is refused is not remembered.
        self.understand(query.instruction)
        # After a gap in the steps, what it remembers is no longer the moment before.
        if not (episode := self._episodes.get(query.slot)) or episode.next_step != query.step:
            episode = self._episodes[query.slot] = _Episode(History(self.history), self.blender(), query.step)
        query = episode.history(query)
        if not episode.plan:
            episode.plan += list(episode.blend(super().answer(query), query.step)[: self.config.execute_steps])
        episode.next_step += 1
        return episode.plan.pop(0)[None]

    def _look(self, query: Query) -> tuple[np.ndarray, dict[str, Tensor]]:
        """Its state and frames. With a history, each has the steps first, and the earliest is repeated to fill them."""
        state, frames = self._state(query.state), self._frames(query.images)
        if not self.history:
            return state, frames
        for camera, frame in frames.items():
            self._require_proportions(camera, frame)
        looks = [(state, frames)]
        for earlier in query.past[: -self.history - 1 : -1]:
            # Where a camera was absent or of another size, its next frame stands in.
            found, later = self._frames(earlier.images), looks[0][1]
            found = {x: found[x] if x in found and found[x].shape == later[x].shape else later[x] for x in later}
            looks.insert(0, (self._state(earlier.state), found))
        states, clips = zip(*looks[:1] * (self.history + 1 - len(looks)), *looks, strict=True)
        return np.stack(states), {camera: torch.stack([each[camera] for each in clips]) for camera in frames}

    @torch.inference_mode()
    def predict_batch(self, queries: Sequence[Query]) -> np.ndarray:
        """(queries, horizon, action size) actions, in the dataset's units. It remembers nothing of the queries."""
        given, frames = zip(*map(self._look, queries), strict=True)
        states = self.config.state_range.normalize(np.stack(given))
        by_camera = {name: [found.get(name) for found in frames] for name in self.cameras}
        observation = self.observe(torch.from_numpy(states), [query.instruction for query in queries], by_camera)
        actions = self.sample(observation, [query.seed for query in queries])
        return self.config.action_range.restore(actions.cpu().numpy())

    def observe(self, state: Tensor, instructions: list[str], frames: Mapping[str, Frames]) -> Observation:
        """What the host reads, from a normalised (batch, state size) `state` and each camera's bytes.

        With a history, both may have the steps after the batch, of which the last is the present.
        """
        instructions = [self.understand(instruction) for instruction in instructions]
        for camera, given in frames.items():
            for frame in (frame for frame in given if frame is not None):
                self._require_proportions(camera, frame)
        seen = Observation(state := state.to(self.device), instructions)
        if state.ndim == 3:
            seen = Observation(state[:, -1], instructions, past_states=state[:, :-1])
        return observe(self.host, seen, frames)

    def sample(self, observation: Observation, seeds: Sequence[int | None], guidance: Guidance | None = None) -> Tensor:
        """Normalised actions for an observation that is already normalised and resized."""
        generators = [None if seed is None else torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack([torch.randn(self.host.noise_shape, generator=generator) for generator in generators])
        device, frame = observation.state.device, self.config.hand_frame
        observation, to_robot = frame.observe(observation) if frame else (observation, None)
        if to_robot and guidance:
            guidance = to_robot.guided(guidance)
        bf16 = self.checkpoint.training.get("precision") == "bf16" and device.type == "cuda"
        with torch.autocast("cuda", torch.bfloat16) if bf16 else nullcontext():
            actions = self.model.sample(observation, noise.to(device), guidance=guidance).float()
        actions = to_robot(actions) if to_robot else actions
        if not actions.isfinite().all():
            raise RobolitError("The policy's actions are not finite. Is the state in the units of its dataset?")
        return actions
