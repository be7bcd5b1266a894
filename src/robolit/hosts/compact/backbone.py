"""The two pretrained encoders, each tapped at as many depths as there are coupling layers."""

import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer, BertConfig, BertModel, BertTokenizer, Dinov2Config, Dinov2Model

from robolit.errors import RobolitError
from robolit.hosts.base import FrameEncoder
from robolit.hosts.weights import TINY, from_pretrained, loading, weightless

MAX_INSTRUCTION_TOKENS = 128
REMEMBERED_INSTRUCTIONS = 4096


def _pretrained(model_class: Any, name: str, layers: int, **options: bool) -> Any:
    """The model's first `layers` layers."""
    stored, _ = model_class.config_class.get_config_dict(name)
    kept = {key: value for key, value in stored.items() if key not in ("stage_names", "out_features", "out_indices")}
    config = model_class.config_class(**kept | {"num_hidden_layers": layers})
    return (
        model_class(config, **options) if weightless() else from_pretrained(model_class, name, config=config, **options)
    )


class Vision(FrameEncoder):
    """DINOv2's patch tokens, reduced to their principal components so that a dataset's worth fits on disk."""

    mean: Tensor
    components: Tensor

    def __init__(self, name: str, taps: Sequence[int], channels: int, saved: Path | None) -> None:
        super().__init__()
        with loading(saved or name):
            if saved:
                self.model = Dinov2Model(Dinov2Config.from_json_file(saved / "config.json"))
            elif name == TINY:
                sizes = {"hidden_size": 32, "num_attention_heads": 2, "image_size": 28}
                self.model = Dinov2Model(Dinov2Config(num_hidden_layers=max(taps), **sizes))
            else:
                self.model = _pretrained(Dinov2Model, name, max(taps))
        self.taps, self.patch_size, width = taps, self.model.config.patch_size, self.model.config.hidden_size
        self.register_buffer("mean", torch.zeros(len(taps), 1, width))
        self.register_buffer("components", torch.eye(width, channels).repeat(len(taps), 1, 1))

    def extra_repr(self) -> str:
        """The settings that the cache's key must hold."""
        return f"taps={list(self.taps)}, channels={self.components.shape[-1]}"

    def _patches(self, frames: Tensor) -> Tensor:
        """(frames, taps, patches, width)."""
        channels = zip(frames.unbind(1), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)  # ImageNet's
        hidden = self.model.embeddings(torch.stack([(x / 255 - mean) / std for x, mean, std in channels], dim=1))
        tapped = []
        for depth, layer in enumerate(self.model.encoder.layer, start=1):
            hidden = layer(hidden)
            tapped += [hidden[:, 1:]] * self.taps.count(depth)
        return functional.layer_norm(torch.stack(tapped, dim=1), hidden.shape[-1:])

    def forward(self, frames: Tensor) -> Tensor:
        return (self._patches(frames) - self.mean) @ self.components

    @torch.no_grad()
    def calibrate(self, frames: Tensor) -> None:
        patches = torch.cat([self._patches(part).cpu() for part in frames.split(32)]).transpose(0, 1).flatten(1, 2)
        for tap, rows in enumerate(patches.double()):
            variances, directions = torch.linalg.eigh(rows.T.cov())
            kept = slice(-self.components.shape[-1], None)
            # Half-way to white: faint directions tell small things apart, but the faintest are noise.
            scales = variances[kept].clamp(min=1e-6) ** -0.25
            scales /= (variances[kept] * scales.square()).mean().clamp(min=1e-6).sqrt()
            self.mean[tap] = rows.mean(dim=0)
            self.components[tap, :, : len(scales)] = directions[:, kept] * scales

    def unused_parameters(self) -> list[nn.Parameter]:
        """Those on which no tap depends."""
        return [self.model.embeddings.mask_token, *self.model.layernorm.parameters()]

    def save(self, folder: Path) -> None:
        """Writes the model's configuration."""
        self.model.config.save_pretrained(folder)


class Language(nn.Module):
    """MiniLM's hidden states at the layers `taps`, from the model `name` or the files `saved` with a checkpoint."""

    def __init__(self, name: str, taps: Sequence[int], saved: Path | None) -> None:
        super().__init__()
        with loading(saved or name):
            if saved:
                self.model = BertModel(BertConfig.from_json_file(saved / "config.json"), add_pooling_layer=False)
                self.tokenizer = AutoTokenizer.from_pretrained(saved, trust_remote_code=False)
            elif name == TINY:
                letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
                words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
                self.tokenizer = BertTokenizer(vocab={word: index for index, word in enumerate(words)})
                sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
                config = BertConfig(vocab_size=len(words), num_hidden_layers=max(taps), **sizes)
                self.model = BertModel(config, add_pooling_layer=False)
            else:
                self.model = _pretrained(BertModel, name, max(taps), add_pooling_layer=False)
                self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.taps, self.width = taps, self.model.config.hidden_size
        self._remembered: dict[str, Tensor] = {}
        self._remembered_for: object = None
        self.train()

    def train(self, mode: bool = True) -> "Language":
        """Never with dropout, so that an instruction has one encoding."""
        return super().train(False)

    def _encode(self, instruction: str) -> Tensor:
        ids = self.tokenizer(instruction, verbose=False)["input_ids"]
        if len(ids) > MAX_INSTRUCTION_TOKENS:
            raise RobolitError(
                f"The instruction {instruction[:40]!r}... has {len(ids)} tokens; "
                f"the compact host reads at most {MAX_INSTRUCTION_TOKENS}."
            )
        hidden = self.model(torch.tensor([ids], device=self.model.device), output_hidden_states=True).hidden_states
        return torch.stack([hidden[tap][0] for tap in self.taps], dim=1)

    def forward(self, instructions: Sequence[str]) -> list[Tensor]:
        """(tokens, taps, width) for each. Frozen, it encodes an instruction only the first time."""
        parameters = list(self.parameters())
        if any(parameter.requires_grad for parameter in parameters):
            self._remembered.clear()
            return [self._encode(instruction) for instruction in instructions]
        weights = [(parameter.device, parameter._version) for parameter in parameters]
        if weights != self._remembered_for or len(self._remembered) > REMEMBERED_INSTRUCTIONS:
            self._remembered, self._remembered_for = {}, weights
        for instruction in instructions:
            if instruction not in self._remembered:
                self._remembered[instruction] = self._encode(instruction)
        return [self._remembered[instruction] for instruction in instructions]

    def save(self, folder: Path) -> None:
        """Writes the model's configuration and its tokenizer."""
        self.model.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
