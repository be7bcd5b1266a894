"""A robolit checkpoint as a LeRobot policy. LeRobot's processors normalise; robolit does the rest."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from lerobot.policies.rtc.modeling_rtc import RTCProcessor
from torch import Tensor

import robolit
from lerobot_policy_lit.configuration_lit import LitConfig, refuse_training
from robolit.errors import RobolitError
from robolit.hub import folder_or_download
from robolit.method import Observation
from robolit.policy.lerobot_files import IMAGES, STATE


class LitPolicy(PreTrainedPolicy):
    config_class = LitConfig
    name = "lit"

    def __init__(self, config: LitConfig, **_: Any) -> None:
        """Always with the checkpoint's weights, checked as `robolit.load` checks them."""
        super().__init__(config)
        if not config.pretrained_path:
            refuse_training()
        folder = folder_or_download(Path(config.pretrained_path).as_posix(), "model", config.pretrained_revision)
        self._trained = robolit.load(folder, device=config.device)
        self._trained.require_cameras_left(config.absent_cameras)
        self.model = self._trained.model
        self.eval()
        self.reset()

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: str | Path, *, config: LitConfig | None = None, **options: Any
    ) -> "LitPolicy":
        config = config or LitConfig.from_pretrained(pretrained_name_or_path, revision=options.get("revision"))
        config.pretrained_path = Path(pretrained_name_or_path)
        return cls(config)

    def _save_pretrained(self, save_directory: Path) -> None:
        self._trained.checkpoint.copy_to(save_directory)

    def reset(self) -> None:
        self._action_queue: deque[Tensor] = deque()

    def supports_rtc(self) -> bool:
        return True

    def _observation(self, batch: dict[str, Any]) -> Observation:
        state, task, images, present = batch[STATE], batch["task"], {}, {}
        for name in self._trained.cameras:
            if absent := name in self.config.absent_cameras:
                images[name] = self._trained.blank.to(state.device).expand(len(state), -1, -1, -1)
            elif IMAGES + name in batch:
                images[name] = self._trained.resize(name, (255 * batch[IMAGES + name]).round().to(torch.uint8))
            else:
                raise RobolitError(f"No image from {name}. To do without, pass --policy.absent_cameras='[{name}]'.")
            present[name] = torch.full((len(state),), not absent, device=state.device)
        return Observation(state, [task] * len(state) if isinstance(task, str) else list(task), images, present)

    @torch.no_grad()
    def predict_action_chunk(
        self,
        batch: dict[str, Any],
        inference_delay: int = 0,
        prev_chunk_left_over: Tensor | None = None,
        execution_horizon: int | None = None,
        **_: Any,
    ) -> Tensor:
        """With real-time chunking, LeRobot's guidance draws the chunk's start towards what is left of the last."""
        rtc = self.config.rtc_config

        def guidance(noisy: Tensor, level: float, expert: Callable[[Tensor], Tensor]) -> Tensor:
            step = RTCProcessor(rtc).denoise_step
            return step(noisy, prev_chunk_left_over, inference_delay, level, expert, execution_horizon)

        guided = rtc and rtc.enabled and prev_chunk_left_over is not None
        return self._trained.sample(self._observation(batch), [None] * len(batch[STATE]), guidance if guided else None)

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        if not self._action_queue:
            self._action_queue.extend(self.predict_action_chunk(batch)[:, : self.config.n_action_steps].unbind(1))
        return self._action_queue.popleft()

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        refuse_training()

    def get_optim_params(self) -> NoReturn:
        refuse_training()
