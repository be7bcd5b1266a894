"""What the two hosts share: their inputs and units, and starting from a LeRobot checkpoint."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from torch import Tensor, nn
from torch.nn import functional

from robolit.config import Count
from robolit.errors import RobolitError
from robolit.hosts.base import Stack, TrainableHost
from robolit.hosts.foundation.base import Rescaling
from robolit.hosts.visuomotor import resnet
from robolit.hosts.visuomotor.checkpoint import ACTION, STATE, SavedPolicy
from robolit.hosts.weights import assign, read_tensors, weightless
from robolit.method import Features, InterfaceConfig, Layer, Observation, Tokens
from robolit.method.spatial_softmax import patch_centres

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

INTERFACE = InterfaceConfig(latents=16, width=256, heads=8, groups=1, goal_tokens=4, mlp_width=256)
TINY_INTERFACE = InterfaceConfig(latents=4, width=16, heads=2, groups=1, goal_tokens=2, mlp_width=16)
AT_FULL_SIZE: dict[str, Any] = {"steps": 100_000, "batch_size": 8, "save_every": 20_000, "train_backbone": True}
AT_FULL_SIZE |= {"precision": "auto", "cache_gb": 100.0}
AT_TINY_SIZE: dict[str, Any] = {"steps": 200, "batch_size": 16, "lr": 3e-3, "backbone_lr": 3e-3, "train_backbone": True}
TINY_RESNET: dict[str, Any] = {"backbone": None, "image_size": (32, 32), "vision_backbone": resnet.TINY}
STRIDE = 32
# For the estimate of memory: the numbers that enter and leave a ResNet-18's convolutions, for each of its patches.
FEATURES_PER_PATCH = 85_000


@dataclass(frozen=True)
class VisionConfig:
    """The options that both hosts have.

    Attributes:
        backbone: The ResNet's first weights, as a folder or a Hub id. None leaves them random.
        image_size: The height and width that every frame is resized to. Default: the first camera's.
        cameras: The order in which the model takes the cameras. Default: the dataset's.
        vision_backbone: Which of torchvision's ResNets.
    """

    backbone: str | None = resnet.IMAGENET
    image_size: tuple[Count, Count] | None = None
    cameras: tuple[str, ...] = ()
    vision_backbone: Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnet_robolit_tiny"] = (
        "resnet18"
    )

    def upstream(self) -> dict[str, Any]:
        """The options that are fields of LeRobot's own configuration."""
        return {name: x for name, x in asdict(self).items() if name not in ("backbone", "image_size", "cameras")}


@dataclass(frozen=True)
class Patches(Tokens):
    """The ResNet's last maps as tokens, camera after camera. A history's frames lie side by side in their width."""

    grid: tuple[int, int] = (0, 0)

    def maps(self) -> Tensor:
        """(batch, cameras, width, rows, columns)."""
        return self.values.unflatten(1, (-1, *self.grid)).movedim(-1, 2)


class VisuomotorHost(TrainableHost):
    """One of LeRobot's models that read no language. A subclass makes `model`, and then calls `finish`."""

    policy_type: ClassVar[str]  # LeRobot's name for it
    prefix: ClassVar[str]  # of the model's tensors in LeRobot's checkpoints
    normalization: ClassVar[str]
    reads_language = False
    coupling_layers = 1
    model: nn.Module
    places: Tensor
    pixel_offset: Tensor
    pixel_scale: Tensor

    def __init__(self, spec: "PolicyConfig", options: Any, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        self.cameras = options.cameras or spec.cameras
        if not spec.cameras:
            raise RobolitError(f"The host {self.policy_type} needs a dataset with a camera.")
        if sorted(self.cameras) != sorted(spec.cameras):
            raise RobolitError(
                f"This model takes the cameras {', '.join(self.cameras)}, and the run has {', '.join(spec.cameras)}."
            )
        self.image_size = options.image_size or spec.image_sizes[self.cameras[0]]
        self.state_units, self.action_units = Rescaling(spec.state_size), Rescaling(spec.action_size)
        for name, values in (("pixel_offset", resnet.IMAGENET_MEAN), ("pixel_scale", resnet.IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values).repeat(len(self.cameras), 1))
        self._has_weights_to_load, self._adopted = assets is None and not weightless(), False

    def upstream_options(self) -> dict[str, Any]:
        """The arguments of LeRobot's configuration, but for the length of a chunk."""
        image = PolicyFeature(FeatureType.VISUAL, (3, *self.image_size))
        inputs = {f"observation.images.{name}": image for name in self.cameras}
        return self.options.upstream() | {
            "input_features": inputs | {STATE: PolicyFeature(FeatureType.STATE, (self.spec.state_size,))},
            "output_features": {ACTION: PolicyFeature(FeatureType.ACTION, (self.spec.action_size,))},
            "n_action_steps": 1,  # Only its queue, which we do not use, reads this.
            "pretrained_backbone_weights": None,
            "device": "cpu",
        }

    def finish(self, channels: int) -> None:
        """Settles the tokens' widths, for a ResNet of so many `channels`, and loads its first weights."""
        frames = 1 + self.history
        self.semantic_width, self.visual_width = frames * self.spec.state_size + 2, frames * channels
        # Each camera's x, y and a constant, as a token's place. Only the latent interface reads it.
        self.register_buffer("places", torch.randn(len(self.cameras), 3, self.visual_width))
        if self._has_weights_to_load and self.options.backbone:
            resnet.load_pretrained(self.resnets(), self.options.backbone)

    @abstractmethod
    def resnets(self) -> list[nn.Module]:
        """The backbone: one for all cameras, or one for each."""

    @abstractmethod
    def feature_maps(self, images: Tensor) -> Tensor:
        """Normalised (cameras, frames, 3, height, width) -> (cameras, frames, channels, rows, columns)."""

    def train(self, mode: bool = True) -> Self:
        """A frozen ResNet keeps its batch statistics too."""
        super().train(mode)
        for part in self.resnets():
            part.train(mode and any(parameter.requires_grad for parameter in part.parameters()))
        return self

    def fit(self, states: Tensor, actions: Tensor) -> None:
        if not self._adopted:
            self.state_units.fit(states, self.normalization)
            self.action_units.fit(actions, self.normalization)

    def _whole_history(self, values: Tensor) -> Tensor:
        """(batch, frames, ...) with the first frame repeated, as at an episode's start, until none is missing."""
        return values[:, (torch.arange(-1 - self.history, 0) + values.shape[1]).clamp(min=0)]

    def _patches(self, observation: Observation) -> Patches:
        seen = observation.state.new_ones(len(observation.state), dtype=torch.bool)
        clips = torch.stack([observation.clip(name) for name in self.cameras])
        offset, scale = (x[:, None, :, None, None] for x in (self.pixel_offset, self.pixel_scale))
        maps = self.feature_maps((clips.flatten(1, 2) / 255 - offset) / scale).unflatten(1, clips.shape[1:3])
        maps = self._whole_history(maps.movedim(0, 2)).transpose(1, 2).flatten(2, 3)
        rows, columns = maps.shape[-2:]
        mask = torch.stack([observation.present.get(name, seen) for name in self.cameras], dim=1)
        centres = functional.pad(patch_centres(rows, columns, device=maps.device), (0, 1), value=1)
        places = (centres @ self.places).flatten(0, 1)
        return Patches(
            maps.movedim(2, -1).flatten(1, 3), mask.repeat_interleave(rows * columns, 1), places, (rows, columns)
        )

    def encode(self, observation: Observation, with_images: bool) -> Features:
        states = self.state_units(self._whole_history(observation.states())).flatten(1)
        # With two constants beside them, the states survive the LayerNorm through which the interface reads.
        semantic = Tokens.of(torch.cat([states, states.new_tensor([1, -1]).expand(len(states), -1)], dim=1)[:, None])
        if not with_images:
            return Features([Layer(semantic, Tokens.of(states.new_zeros(len(states), 0, self.visual_width)))])
        patches = self._patches(observation)
        return Features([Layer(semantic, patches)], dict.fromkeys(self.cameras, patches.grid))

    def states(self, semantic: Tokens) -> Tensor:
        """(batch, frames, state size), in the model's units, from the token that `encode` made of them."""
        return semantic.values[:, 0, :-2].unflatten(1, (-1, self.spec.state_size))

    @property
    def patches(self) -> int:
        """About how many one frame of each camera has, together."""
        return len(self.cameras) * -(-self.image_size[0] // STRIDE) * -(-self.image_size[1] // STRIDE)

    def stacks(self, with_images: bool) -> list[Stack]:
        stages = [part for each in self.resnets() for part in each.children() if isinstance(part, nn.Sequential)]
        features = (1 + self.history) * FEATURES_PER_PATCH // len(stages)
        return [Stack(stages, self.patches, coupled=True, features=features)] if with_images else []

    @classmethod
    @abstractmethod
    def horizon_of(cls, config: dict[str, Any]) -> int:
        """The actions from the present on that the policy with this config.json predicts."""

    @classmethod
    def options_for(cls, checkpoint: Path, given: dict[str, Any]) -> dict[str, Any]:
        """The options of `robolit train` that a LeRobot checkpoint sets, beside those that are `given`."""
        with _reading(checkpoint):
            source = SavedPolicy.open(checkpoint, cls.policy_type)
            sizes = {source.shape(key)[1:] for key in source.cameras.values()}
            if len(sizes) > 1 and "image_size" not in given.get("host_options", {}):
                raise RobolitError(
                    f"The cameras of {checkpoint} differ in size, and the host {cls.policy_type} gives them all one. "
                    f"""To resize them, pass --host-options '{{"image_size": {list(min(sizes))}}}'."""
                )
            usual, cameras = cls.typed_options({}).upstream(), tuple(source.cameras)
            options = {name: source.config.get(name, value) for name, value in usual.items()}
            horizon = given.get("horizon", cls.horizon_of(usual | source.config))
            return {
                "host_options": options | {"backbone": None, "image_size": min(sizes), "cameras": cameras},
                "cameras": cameras,
                "horizon": horizon,
                "execute_steps": min(horizon, source.config["n_action_steps"]),
            }

    def adopt(self, checkpoint: str) -> None:
        """Takes its weights, and the normalisation that they were trained with in place of this dataset's."""
        with _reading(Path(checkpoint)):
            source = SavedPolicy.open(Path(checkpoint), self.policy_type)
            for key, units, ours in (
                (STATE, self.state_units, self.spec.state_range),
                (ACTION, self.action_units, self.spec.action_range),
            ):
                (offset, scale), (low, high) = (
                    source.units(key),
                    torch.tensor([ours.low, ours.high], dtype=torch.float64),
                )
                if len(offset) != len(low):
                    raise RobolitError(f"{checkpoint} has {len(offset)} numbers in {key}, and the dataset {len(low)}.")
                units.offset.copy_(2 * (offset - low) / (high - low) - 1)
                units.scale.copy_(2 * scale / (high - low))
            for index, key in enumerate(source.cameras.values()):
                self.pixel_offset[index], self.pixel_scale[index] = source.units(key)
        # torch.compile puts the second part into a module's names.
        stored = {
            key.removeprefix(self.prefix).replace("_orig_mod.", ""): x for key, x in read_tensors(checkpoint).items()
        }
        assign(self.model, {key: x for key, x in stored.items() if not key.endswith("num_batches_tracked")}, checkpoint)
        self._adopted = True


@contextmanager
def _reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise RobolitError(f"{checkpoint} is not as LeRobot saves a policy: {error!r:.200}.") from None
