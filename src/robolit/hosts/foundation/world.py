"""What the two world-action models share: one picture of all cameras, frozen text, and a loss on the future."""

from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import init_empty_weights
from lerobot.policies.fastwam.wan.video_dit import WanContinuousFlowMatchScheduler
from torch import Tensor, nn
from transformers import AutoTokenizer

from robolit.errors import RobolitError
from robolit.hosts.flow import shifted
from robolit.hosts.foundation.base import PAPER, FoundationHost
from robolit.hosts.weights import from_pretrained, loading
from robolit.method import Observation
from robolit.storage import read_json

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

PROMPT = "A video recorded from a robot's point of view executing the following instruction: {}"
FUTURE_SHIFT = 5.0
WORLD_PAPER = PAPER | {"stage1_batch_size": 512, "stage1_lr": 2e-4, "stage1_warm_up": 0.2, "warm_up": 0.05}
WORLD_PAPER |= {"backbone_lr": 1e-4, "final_lr": 0.01, "show_language": True}
TIMESTEPS = 1000
REMEMBERED_INSTRUCTIONS = 256


def _scheduler(shift: float) -> Any:
    with torch.device("cpu"):
        return WanContinuousFlowMatchScheduler(TIMESTEPS, shift)


class WorldHost(FoundationHost):
    """A host that also learns to foresee frames. Its VAE and its text encoder stay frozen."""

    sees_future = True
    text_encoder: Any
    tokenizer: Any

    def __init__(self, spec: "PolicyConfig", options: Any, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        if self.options.image_size % 32:
            raise RobolitError("image_size must be a multiple of 32.")
        self.image_size, self.shift = (self.options.image_size,) * 2, self.options.shift
        self.action_scheduler, self.future_scheduler = _scheduler(self.shift), _scheduler(FUTURE_SHIFT)
        self._assets, self._remembered = assets, dict[str, Tensor]()

    def part(self, model_class: Any, source: str, name: str, published: dict[str, Any], **options: Any) -> Any:
        """One model of a diffusers repository: pretrained, as a checkpoint describes it, or of its published size."""
        if self.pretrained:
            return from_pretrained(model_class, source, subfolder=name, **options)
        described = Path(self._assets or source) / name / "config.json"
        config = read_json(described) if described.exists() else published
        with init_empty_weights():
            if hasattr(model_class, "config_class"):
                return model_class._from_config(model_class.config_class(**config), **options)
            return model_class.from_config(config)

    def load_tokenizer(self, source: str) -> None:
        """From a checkpoint's files, or from the repository `source`."""
        if self.pretrained or self._assets:
            with loading(source):
                self.tokenizer = AutoTokenizer.from_pretrained(
                    self._assets or source, subfolder="tokenizer", trust_remote_code=False
                )

    def train(self, mode: bool = True) -> "WorldHost":
        """The frozen encoders stay in eval mode."""
        super().train(mode)
        for frozen in (self.vae, self.text_encoder):
            nn.Module.train(frozen, False)  # type: ignore[type-var]
        return self

    @abstractmethod
    def encode_prompt(self, prompt: str) -> Tensor:
        """(tokens, width)."""

    def tokenize(self, text: str, instruction: str) -> Tensor:
        """(1, tokens) for the prompt `text`. One that is too long is refused by its `instruction`."""
        tokens = self.tokenizer(text, return_tensors="pt", verbose=False)["input_ids"]
        if tokens.shape[1] > self.options.prompt_tokens:
            raise RobolitError(
                f"The prompt for {instruction[-40:]!r} has {tokens.shape[1]} tokens; "
                f"this host reads at most {self.options.prompt_tokens}."
            )
        return tokens.to(self.state_units.scale.device)

    @torch.no_grad()
    def prompts(self, observation: Observation) -> list[Tensor]:
        """The text encoder never learns, so an instruction is encoded only the first time."""
        if len(self._remembered) > REMEMBERED_INSTRUCTIONS:
            self._remembered.clear()
        for instruction in set(observation.instructions) - self._remembered.keys():
            self._remembered[instruction] = self.encode_prompt(PROMPT.format(instruction))
        return [self._remembered[instruction].to(observation.state) for instruction in observation.instructions]

    def video(self, observation: Observation) -> Tensor:
        """The cameras side by side, (batch, 3, frames, height, width), from -1 to 1. An absent one is black."""
        clips, count = [], len(observation.state)
        for name in self.spec.cameras:
            frames = observation.images[name][:, None]
            if observation.future_images:
                frames = torch.cat([frames, observation.future_images[name]], dim=1)
            if name in observation.present:
                frames = frames * observation.present[name].view(count, 1, 1, 1, 1)
            clips.append(frames)
        return torch.cat(clips, dim=-1).transpose(1, 2) / 255 * 2 - 1

    def noise_for_future(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Noise in the shape of the future's `clean` latents, and a level from 0 to 1 for each sample."""
        noise = self.draw(len(clean), lambda whole: clean.new_empty(whole, *clean.shape[1:]).normal_())
        return noise, shifted(self.draw(len(clean), partial(torch.rand, device=clean.device)), FUTURE_SHIFT)

    def draw_levels(self, count: int) -> Tensor:
        return shifted(torch.rand(count), self.shift)

    def reduce(self, errors: Tensor, mask: Tensor, level: Tensor) -> Tensor:
        weights = self.action_scheduler.training_weight(TIMESTEPS * level)
        return ((errors * mask).sum(dim=1) / mask.sum(dim=1) * weights).mean()

    def counted_by_action_loss(self, mask: Tensor) -> int:
        return len(mask)

    def save_assets(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder / "tokenizer")
        self.text_encoder.config.save_pretrained(folder / "text_encoder")
