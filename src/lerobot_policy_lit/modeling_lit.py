"""A robolit checkpoint as a LeRobot policy. LeRobot's processors normalise; robolit does the rest."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.policies.rtc.modeling_rtc import RTCProcessor
from torch import Tensor

from lerobot_policy_lit.configuration_lit import LitConfig, refuse_training
from lerobot_policy_lit.launch import consent, require_fitting_launch
from robolit.deploy.safety import Guard
from robolit.errors import RobolitError
from robolit.hub import folder_or_download
from robolit.method import Guidance, Observation
from robolit.policy.lerobot_files import IMAGES, STATE
from robolit.policy.run import find_checkpoint
from robolit.policy.trained import TrainedPolicy
from robolit.progress import note


class LitPolicy(PreTrainedPolicy):
    """The policy type `lit`. Its actions keep to the demonstrations' limits, unless `config.limit_scale` lifts them."""

    config_class = LitConfig
    name = "lit"

    def __init__(self, config: LitConfig, weights: str | Path | None = None, **_: Any) -> None:
        """Always with a checkpoint's weights, checked as `robolit.load` checks them. Default: `config`'s own."""
        super().__init__(config)
        if not (sources := [Path(source) for source in (config.pretrained_path, weights) if source]):
            refuse_training()
        folders = {x: folder_or_download(x.as_posix(), "model", config.pretrained_revision) for x in set(sources)}
        config.pretrained_path = sources[-1]
        trusted, scale = consent(config, map(Path, folders.values()))
        try:
            self._trained = TrainedPolicy(find_checkpoint(folders[sources[-1]]), config.device, trusted)
        except RobolitError as error:
            raise RobolitError(str(error).replace("--trust-code", "--policy.trust_code=true")) from None
        config.n_obs_steps = 1 + self._trained.history
        self._guard = Guard.of(self._trained, scale)
        require_fitting_launch(self._guard)
        self._trained.require_cameras_left(config.absent_cameras)
        self._explained: set[str] = set()
        self.model = self._trained.model
        self.eval()
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: LitConfig | None = None, **options: Any
    ) -> "LitPolicy":
        """From a checkpoint's folder or Hub id. `trust_code` and `limit_scale` may be given as options."""
        config = config or LitConfig.from_pretrained(pretrained_name_or_path, revision=options.get("revision"))
        for name in {"trust_code", "limit_scale"} & options.keys():
            setattr(config, name, options[name])
        return cls(config, pretrained_name_or_path)

    def _save_pretrained(self, save_directory: Path) -> None:
        self._trained.checkpoint.copy_to(save_directory)

    def reset(self) -> None:
        """Begins an episode."""
        self._action_queue: deque[Tensor] = deque()
        self._sent: np.ndarray | None = None
        self._admitted = False
        self._looks: deque[dict[str, Tensor]] = deque(maxlen=self.config.n_obs_steps)
        self._blend, self._steps = self._trained.blender(), 0

    def supports_rtc(self) -> bool:
        """Real-time chunking guides the flow's sampling. It does not show a policy every step, as a history needs."""
        return not self._trained.history

    def _with_history(self, batch: dict[str, Any]) -> dict[str, Any]:
        """`batch` with the steps before it, as a dataset stacks them. An episode's first fills those it lacks."""
        if not self._trained.history:
            return batch
        look = {key: x.clone() for key, x in batch.items() if key == STATE or key.startswith(IMAGES)}
        self._looks.extend([look] * (1 if self._looks else self.config.n_obs_steps))
        return batch | {key: torch.stack([each[key] for each in self._looks], dim=1) for key in look}

    def _observation(self, batch: dict[str, Any]) -> Observation:
        state, task, frames = batch[STATE], batch["task"], dict[str, Any]()
        for name in self._trained.cameras:
            if name in self.config.absent_cameras:
                frames[name] = [None] * len(state)
            elif IMAGES + name in batch:
                frames[name] = (255 * batch[IMAGES + name]).round().to(torch.uint8)
            else:
                raise RobolitError(f"No image from {name}. To do without, pass --policy.absent_cameras='[{name}]'.")
        tasks = [task] * len(state) if isinstance(task, str) else list(task)
        observation = self._trained.observe(state, tasks, frames)
        for given, understood in zip(tasks, observation.instructions, strict=True):
            if given != understood and given not in self._explained:
                self._explained.add(given)
                note(f"{given!r} is understood as {understood!r}.")
        return observation

    def _state(self, batch: dict[str, Any]) -> np.ndarray:
        """In the robot's units. An episode's first must look like the policy's."""
        states = self._trained.config.state_range.restore(batch[STATE].float().cpu().numpy())
        states = states[:, -1] if states.ndim == 3 else states
        if not self._admitted:
            for state in states.round(4):
                self._guard.require_state(state)
            self._admitted = True
        return states

    def _in_units(self, actions: Tensor) -> np.ndarray:
        return self._trained.config.action_range.restore(actions.detach().float().cpu().numpy())

    def _normalized(self, actions: np.ndarray, like: Tensor) -> Tensor:
        return torch.from_numpy(self._trained.config.action_range.normalize(actions)).to(like)

    @torch.no_grad()
    def _sample(self, batch: dict[str, Any], guidance: Guidance | None = None) -> Tensor:
        return self._trained.sample(self._observation(batch), [None] * len(batch[STATE]), guidance)

    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        inference_delay: int = 0,
        prev_chunk_left_over: Tensor | None = None,
        execution_horizon: int | None = None,
        **_: Any,
    ) -> Tensor:
        """Normalised actions (batch, horizon, action size), within the limits of motion.

        With real-time chunking, LeRobot's guidance draws the chunk's start towards what is left of the last, and the
        limits go on from the `inference_delay` actions of it that are executed meanwhile. A policy with a history
        takes its steps stacked after the batch, and a single step as an episode's start.
        """
        rtc, state, left = self.config.rtc_config, self._state(batch), prev_chunk_left_over

        def guidance(noisy: Tensor, level: float, expert: Callable[[Tensor], Tensor]) -> Tensor:
            return RTCProcessor(rtc).denoise_step(noisy, left, inference_delay, level, expert, execution_horizon)

        chunk = self._sample(batch, guidance if rtc and rtc.enabled and left is not None else None)
        under_way = None if left is None else self._in_units(left[..., : max(inference_delay, 1), :])
        return self._normalized(self._guard.chunk(self._in_units(chunk), state, under_way), chunk)

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        """The next normalised action (batch, action size), limited against the last one and the present state."""
        state, batch = self._state(batch), self._with_history(batch)
        if not self._action_queue:
            chunk = self._sample(batch)
            chunk = torch.from_numpy(self._blend(chunk.cpu().numpy(), self._steps)).to(chunk)
            self._action_queue.extend(chunk[:, : self.config.n_action_steps].unbind(1))
        self._steps += 1
        wanted = self._action_queue.popleft()
        self._sent = self._guard.action(self._in_units(wanted), state, self._sent)
        return self._normalized(self._sent, wanted)

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        """Refuses: only `robolit train` trains it."""
        refuse_training()

    def get_optim_params(self) -> NoReturn:
        """Refuses: only `robolit train` trains it."""
        refuse_training()
