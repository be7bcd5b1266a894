"""Times a training step and a chunk of the compact host: lit beside baseline, in each precision and mode.

    PYTHONPATH=src python bench/policy_step.py [--modes fp32 bf16 compile fsdp] [--train-backbone]

Needs only torch, transformers and pydantic. The backbone has its real architecture and random weights.
"""

import argparse
import copy
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.distributed.fsdp import fully_shard
from transformers import BertConfig, Dinov2Config

from robolit.hosts.compact.backbone import Language
from robolit.hosts.compact.host import CompactHost
from robolit.hosts.weights import TINY
from robolit.method import RECIPES, Batch, Observation, Policy

SIZE, CAMERAS, HORIZON = CompactHost.sizes["full"], ("front", "wrist"), 20
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(recipe: str) -> Policy:
    with tempfile.TemporaryDirectory() as name:
        folder, depth = Path(name), max(SIZE.options.vision_taps)
        Language(TINY, [1], None).save(folder / "language")
        BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6).save_pretrained(folder / "language")
        vision = Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=depth, image_size=518)
        vision.save_pretrained(folder / "vision")
        torch.manual_seed(0)
        robot = {"cameras": CAMERAS, "state_size": 8, "action_size": 7, "horizon": HORIZON}
        host = CompactHost(SimpleNamespace(**robot, interface=SIZE.interface, extra_parameters=0), SIZE.options, folder)
    return Policy(host, RECIPES[recipe], SIZE.interface, 8).to(DEVICE)


def random_batch(count: int, side: int) -> Batch:
    with DEVICE:
        images = {name: torch.randint(256, (count, 3, side, side), dtype=torch.uint8) for name in CAMERAS}
        present = dict.fromkeys(CAMERAS, torch.arange(count) != 1)  # One sample has no camera at all.
        observation = Observation(torch.randn(count, 8), ["put the bowl on the plate"] * count, images, present)
        everywhere = torch.ones(count, HORIZON, dtype=torch.bool)
        return Batch(observation, torch.randn(count, HORIZON, 7), everywhere, torch.randn(count, 8), everywhere[:, 0])


def milliseconds(function, repeats: int) -> float:
    times = []
    for _ in range(3 + repeats):
        start = time.perf_counter()
        function()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def measure(reference: Policy, mode: str, train_backbone: bool, repeats: int) -> str:
    policy, side = copy.deepcopy(reference), SIZE.options.image_size
    policy.enter(2, train_backbone)
    batch, one = random_batch(SIZE.batch_size, side), random_batch(1, side).observation
    noise, level = torch.randn_like(batch.actions), torch.rand(SIZE.batch_size, device=DEVICE)
    if mode == "compile":
        for unit in (*policy.host.shard_units(), *(policy.interface.blocks if policy.interface else ())):
            unit.compile()
    if mode == "fsdp":
        for unit in (*policy.host.shard_units(), policy):
            fully_shard(unit)
    precision = torch.autocast(DEVICE.type, torch.bfloat16, enabled=mode == "bf16")
    expected = reference.eval()(batch, noise, level).loss.item()
    with precision:
        error = abs(policy.eval()(batch, noise, level).loss.item() / expected - 1)
    optimizer = torch.optim.AdamW([p for p in policy.parameters() if p.requires_grad], lr=1e-4)

    def step() -> None:
        with precision:
            loss = policy(batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def chunk() -> None:
        with precision:
            policy.sample(one, noise[:1])

    policy.train()
    step_time = milliseconds(step, repeats)
    finite = bool(policy.eval()(batch).loss.isfinite())
    chunk_time = "-" if mode == "fsdp" else f"{milliseconds(chunk, repeats):.1f}"
    return f"{step_time:.1f} | {chunk_time} | {error:.0e} | {finite}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--modes", nargs="+", default=["fp32"], choices=["fp32", "bf16", "compile", "fsdp"])
    parser.add_argument("--train-backbone", action="store_true")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    if "fsdp" in arguments.modes:
        torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU", "torch", torch.__version__)
    print("| recipe | mode | ms a step | ms a chunk | loss against fp32 | finite |\n|---|---|---|---|---|---|")
    for recipe in ("baseline", "lit"):
        built = build(recipe)
        for mode in arguments.modes:
            print(
                f"| {recipe} | {mode} | {measure(built, mode, arguments.train_backbone, arguments.repeats)} |",
                flush=True,
            )
