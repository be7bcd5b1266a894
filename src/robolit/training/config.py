"""The options of `robolit train`. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from robolit.data.config import DataOptions


@dataclass(frozen=True, kw_only=True)
class TrainConfig(DataOptions):
    data: tuple[str, ...]
    """LeRobot datasets, v2.1 or v3.0, of one robot: folders or Hub ids."""
    out: Path
    """The run's folder. Giving the same options again resumes it."""
    host: str = "compact"
    """What LIT is applied to: compact, smolvla, pi05, molmoact2, fastwam, imagewam, or package.module:Class."""
    preset: Literal["paper", "small-gpu"] | None = None
    """Other defaults: the authors' recipe for this host, or SmolVLA within 12 GB."""
    backbone: str | None = None
    """A foundation host's pretrained backbone: a folder or a Hub id. Default: the one that it was published with."""
    start_from: str | None = None
    """A post-trained robot checkpoint or a run, as a folder or a Hub id. Its backbone and its expert are kept."""
    size: str | None = None
    """full; tiny, which is random and needs no download; or compact's small. Default: full, but small on tabletop."""
    recipe: str = "lit"
    """lit, baseline, blind, or an ablation: baseline-pose, staged, latents-only, direct-vision, no-stage1, no-pose."""
    show_language: bool = False
    """Let the expert see language and state beside the latents. By default it sees the latents alone."""
    match_parameters: bool = False
    """For a recipe without latents, widen compact's expert until as many parameters learn as with lit."""
    augment: bool = True
    """Jitter colour, sharpness and framing. The paper does not."""
    train_backbone: bool = False
    """Train the backbone in Stage 2, as the paper does. It is slow on a CPU."""
    lora_rank: int = 0
    """Train the backbone in Stage 2 through LoRA adapters of this rank, at --lr. 0 adds none."""
    horizon: int | None = None
    """Actions in a chunk. Default: the host's, about one second's."""
    execute_steps: int | None = None
    """Actions of each chunk that the trained policy executes before it looks again. Default: half."""
    seed: int = 0
    """Seeds the weights, the order of the data and the noise."""
    steps: int | None = None
    """The whole budget, both stages together. Default: the host's."""
    batch_size: int | None = None
    """Samples in a step, over all processes. Default: the host's."""
    micro_batch_size: int | None = None
    """The most samples with images that a device takes at once; without, four times as many. Gradients accumulate."""
    lr: float | None = None
    """The peak learning rate. Default: the host's."""
    backbone_lr: float | None = None
    """The same for a backbone that is trained whole. Default: the host's."""
    warm_up: float = 0.04
    """The share of a stage over which the learning rate rises."""
    final_lr: float = 0.0
    """The share of the peak that it decays to."""
    stage1_steps: int | Literal["auto"] | None = None
    """Stage 1's share of --steps. Default: a quarter. auto: until its held-out loss stops falling, and at most half."""
    stage1_batch_size: int | None = None
    """Default: --batch-size."""
    stage1_lr: float | None = None
    """Default: --lr."""
    stage1_warm_up: float | None = None
    """Default: --warm-up."""
    from_stage1: Path | None = None
    """A run whose Stage 1 to take over. Its steps count towards --steps."""
    held_out: float = 0.05
    """The fraction of the episodes that is measured on and never trained on."""
    cache: Literal["auto", "features", "frames"] = "auto"
    """What to keep on disk. auto: a frozen backbone's features on a CPU, else the frames."""
    frame_stride: int | None = None
    """Train with images on every Nth frame. Default: 1, or up to 7 frames a second where many features are cached."""
    cache_gb: float | None = None
    """Refuse to build a larger cache. Default: 15 for compact, 100 for the others."""
    save_every: int = 1000
    """Steps between checkpoints."""
    keep: int = 2
    """Recent checkpoints to keep. The last one of Stage 1 is kept besides."""
    tracker: Literal["wandb", "tensorboard"] | None = None
    """Also send the metrics here. wandb uploads them."""
    device: Literal["auto", "cpu"] = "auto"
    """auto takes a GPU if there is one."""
    precision: Literal["fp32", "bf16"] | None = None
    """Of the arithmetic; weights stay in fp32. Default: bf16 for a foundation host on a GPU that has it, else fp32."""
    gradient_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory."""
    fsdp: bool = False
    """With several processes, shard the weights and the optimiser among them. Otherwise each holds a copy."""
    host_options: dict[str, Any] = field(default_factory=dict)
    """Changes to the host's own options."""
    interface: dict[str, Any] = field(default_factory=dict)
    """Changes to the sizes of the latent interface."""
