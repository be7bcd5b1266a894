"""A run's settings, as one typed tree. Each field is an option of `robolit train`, under its own name.

This imports nothing heavy, so that `--help` is quick. `robolit.training.resolve` settles what is left at `AUTO`.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt
from pydantic import AllowInfNan

from robolit.data.config import DataOptions
from robolit.options import hints

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

MAX_HORIZON = 1000
AUTO: Any = None  # The host, its size and the dataset decide.
Part = Any  # a registered name, package.module:object, or the object itself
Count = Annotated[int, Ge(1)]
Whole = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), AllowInfNan(False)]
Weight = Annotated[float, Ge(0), AllowInfNan(False)]
Share = Annotated[float, Ge(0), Lt(1)]


@dataclass(frozen=True, kw_only=True)
class DataConfig(DataOptions):
    """How the dataset is read, and made into batches."""

    data: tuple[str, ...]
    """LeRobot datasets of one robot: folders or Hub ids."""
    held_out: Share = 0.05
    """The fraction of the episodes that is measured on and never trained on."""
    augmentation: Part = "mild"
    """none, mild, strong, or package.module:object. mild jitters colour, sharpness and framing; strong changes all
    but where things are. The paper uses none. Default: strong on cnn, and else mild."""
    augment: bool = True
    """--no-augment is short for --augmentation none."""
    wrist_cameras: tuple[str, ...] = ()
    """The cameras that move with the hand, or none. Default: those whose frames show it."""
    wrist_mount: tuple[float, ...] = ()
    """For lit-robust, the wrist camera in the hand's frame: x y z, an axis-angle in radians (the camera looks along
    its z, and its x points right), and the vertical field of view in degrees, negative for a mirrored image. Default:
    fitted to the frames."""
    cache: Literal["auto", "features", "frames"] = "auto"
    """What to keep on disk. auto keeps a frozen backbone's features on a CPU, and else the frames."""
    frame_stride: Count = AUTO
    """Train with images on every Nth frame. Default: 1, or up to 7 frames a second where many features are cached."""


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """What is trained."""

    host: Part = "compact"
    """What LIT is applied to: cnn, compact, act, diffusion, smolvla, pi05, molmoact2, fastwam, imagewam, or
    package.module:Class. Default: act or diffusion to start from such a checkpoint, cnn for lit-robust, and else
    compact."""
    size: str = AUTO
    """full; tiny, which is random and needs no download; small, on cnn and compact; or cnn's large, for a GPU.
    Default: full, but small on tabletop."""
    backbone: str | None = None
    """The host's pretrained backbone: a folder or a Hub id. Default: the one that it was published with."""
    host_options: dict[str, Any] = field(default_factory=dict)
    """Changes to the host's own options, such as '{"image_size": 112}'."""
    interface: dict[str, Any] = field(default_factory=dict)
    """Changes to the sizes of the latent interface, such as '{"latents": 16}'."""
    recipe: Part = "lit"
    """lit-robust, lit, baseline, blind, package.module:object, or one of the paper's ablations: baseline-pose, staged,
    latents-only, direct-vision, no-stage1 and no-pose. Default: lit-robust where no host or size is chosen and the
    robot suits it (docs/robust.md), and else lit."""
    reader: str = "none"
    """A sentence model that reads a rewording as a trained instruction and refuses other text, as a folder or a Hub
    id; or none. Default: sentence-transformers/all-MiniLM-L6-v2 on cnn, and else none."""
    pose_weight: Weight | None = None
    """The weight of the pose loss. Default: the recipe's, which is 0.3 in the paper's recipes."""
    show_language: bool = False
    """Let the expert see language and state beside the latents."""
    match_parameters: bool = False
    """For a recipe without latents, widen the expert until as many parameters learn as with lit."""
    lora_rank: Whole = 0
    """Train the backbone in Stage 2 through LoRA adapters of this rank, at --lr. 0 adds none."""
    horizon: Annotated[int, Ge(1), Le(MAX_HORIZON)] = AUTO
    """Actions in a chunk. Default: the host's, about one second's; 100 on act, and 63 on diffusion."""
    execute_steps: Count = AUTO
    """Actions of each chunk that the trained policy executes before it looks again. Default: half, but all on act."""


@dataclass(frozen=True, kw_only=True)
class StagesConfig:
    """The budget, and what training starts from."""

    preset: str | None = None
    """Other defaults: paper, the authors' recipe for this host, or small-gpu, SmolVLA within 12 GB."""
    seed: Whole = 0
    """Seeds the weights, the order of the data and the noise."""
    steps: Count = 30_000
    """The whole budget, both stages together. Default: the host's."""
    batch_size: Count = 128
    """Samples in a step, over all processes. Default: the host's."""
    stage1_steps: Count | Literal["auto"] = AUTO
    """Stage 1's share of --steps. auto ends it when its held-out loss stops falling. Default: a quarter."""
    stage1_batch_size: Count = AUTO
    """Default: --batch-size."""
    train_backbone: bool = False
    """Train the backbone in Stage 2, as the paper does. Default: on cnn, act and diffusion; elsewhere it is
    slow on a CPU."""
    start_from: str | None = None
    """A post-trained robot checkpoint or a run, as a folder or a Hub id. Its backbone and its expert are kept. One of
    LeRobot's ACT or Diffusion Policy also sets the architecture, the cameras, the chunk and the normalisation."""
    from_stage1: Path | None = None
    """A run whose Stage 1 to take over. Its steps count towards --steps."""


@dataclass(frozen=True, kw_only=True)
class OptimConfig:
    """The optimiser and its schedule."""

    lr: Positive = 1e-4
    """The peak learning rate. Default: the host's."""
    backbone_lr: Positive = 1e-5
    """The same for a backbone that is trained whole. Default: the host's."""
    warm_up: Share = 0.04
    """The share of a stage over which the learning rate rises."""
    final_lr: Share = 0.0
    """The share of the peak that it decays to."""
    stage1_lr: Positive = AUTO
    """Default: --lr."""
    stage1_warm_up: Share = AUTO
    """Default: --warm-up."""
    weight_decay: Weight = 0.01
    """Of the matrices. Default: the host's."""
    muon: bool = False
    """Use Muon in place of AdamW for the hidden matrices. Default: the host's."""


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig:
    """Where and how training runs. These may change when a run resumes."""

    out: Path
    """The run's folder. If it holds a run, that run resumes with its stored settings."""
    save_every: Count = 1000
    """Steps between checkpoints."""
    keep: Count = 2
    """Recent checkpoints to keep. The last one of Stage 1 is kept besides."""
    cache_gb: Positive = 15.0
    """Refuse to build a larger cache. Default: 100 for a foundation host, act or diffusion, and else 15."""
    tracker: Literal["wandb", "tensorboard"] | None = None
    """Also send the metrics here. wandb uploads them."""
    device: Literal["auto", "cpu"] = "auto"
    """auto takes a GPU if there is one."""
    precision: Literal["fp32", "bf16", "auto"] | None = None
    """Of the arithmetic. auto is bf16 on a GPU that has it, and for cnn on such a CPU too. Default: fp32 on compact,
    and else auto."""
    micro_batch_size: Count | None = None
    """The most samples with images that a device takes at once; without, four times as many. Gradients accumulate."""
    gradient_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory."""
    fsdp: bool = False
    """With several processes, shard the weights and the optimiser among them. Otherwise each holds a copy."""
    trust_code: bool = False
    """Let a run that is resumed import the outside code that it names."""


SECTIONS: dict[str, type] = {
    "data": DataConfig,
    "policy": PolicyOptions,
    "stages": StagesConfig,
    "optim": OptimConfig,
    "runtime": RuntimeConfig,
}
OPTION_TYPES = {name: hint for section in SECTIONS.values() for name, hint in hints(section).items()}


@dataclass(frozen=True)
class StageSchedule:
    """One stage's steps, which are counted over the whole run, and its batch and learning rate."""

    number: int
    first_step: int
    last_step: int
    batch_size: int
    lr: float
    warm_up: float

    @property
    def steps(self) -> int:
        """How many it takes."""
        return self.last_step - self.first_step


@dataclass(frozen=True)
class TrainConfig:
    """All of a run's settings, settled. With its dataset, the first four sections decide its weights."""

    data: DataConfig
    policy: "PolicyConfig"
    stages: StagesConfig
    optim: OptimConfig
    runtime: RuntimeConfig

    def changed(self, **options: Any) -> "TrainConfig":
        """A copy with other values for some options, whichever sections they are in."""
        sections = {
            name: replace(section, **{key: value for key, value in options.items() if key in vars(section)})
            for name, section in vars(self).items()
        }
        return TrainConfig(**sections)

    def schedule(self, stage1_steps: int | None = None) -> list[StageSchedule]:
        """The stages in turn. With `--stage1-steps auto`, Stage 1 has half of the budget, or `stage1_steps`."""
        stages, optim, first = self.stages, self.optim, []
        if self.policy.recipe.stage1:
            limit = max(1, round(stages.steps / 2)) if stages.stage1_steps == "auto" else stages.stage1_steps
            own = (stages.stage1_batch_size, optim.stage1_lr, optim.stage1_warm_up)
            first = [StageSchedule(1, 0, stage1_steps or limit, *own)]
        start = first[0].last_step if first else 0
        return [*first, StageSchedule(2, start, stages.steps, stages.batch_size, optim.lr, optim.warm_up)]
