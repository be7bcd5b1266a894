"""Times LIT beside the stock LeRobot policy at real size, in turns: a chunk, and a training step of each stage.

    python bench/host_speed.py smolvla
    python bench/host_speed.py pi05 --chunk-only        # its training steps need a GPU
    python bench/host_speed.py pi05 --bf16 --compile    # on a GPU

Both share one backbone, which is frozen, and have the same precision, inputs and horizon. pi0.5's weights are random,
and since its tokenizer is gated, both get 45 made-up prompt tokens, which the stock policy pads to its usual 200.
"""

import argparse
import copy
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import torch
from accelerate import init_empty_weights
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config

from robolit.hosts import host_class
from robolit.method import RECIPES, Batch, Observation, Policy

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CAMERAS, STATE, ACTION, SIDE, PROMPT_TOKENS = ("image", "image2"), 8, 7, 256, 45
INSTRUCTION = "pick up the black bowl between the plate and the ramekin and place it on the plate"


def materialize(module):
    for part in module.modules():
        for name, parameter in part.named_parameters(recurse=False):
            if parameter.is_meta:
                # Repeating one random block is far quicker than drawing billions of numbers.
                values = (0.02 * torch.randn(4099)).repeat(parameter.numel() // 4099 + 1)[: parameter.numel()]
                setattr(part, name, torch.nn.Parameter(values.view(parameter.shape)))


def build_ours(name, horizon):
    size = host_class(name).sizes["full"]
    spec = SimpleNamespace(
        cameras=CAMERAS, state_size=STATE, action_size=ACTION, horizon=horizon, interface=size.interface
    )
    if name == "smolvla":
        host = host_class(name)(spec, size.options)
    else:
        with init_empty_weights():
            host = host_class(name)(spec, size.options)
        materialize(host)
        tokens = torch.arange(PROMPT_TOKENS, device=DEVICE)[None]
        host.tokenize = lambda prompts, *_: (tokens.expand(len(prompts), -1), (tokens >= 0).expand(len(prompts), -1))
    return Policy(host, RECIPES["lit"], size.interface, STATE).to(DEVICE)


def build_stock(name, host):
    inputs = {f"observation.images.{camera}": PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)) for camera in CAMERAS}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (STATE,))
    features = {"input_features": inputs, "output_features": {"action": PolicyFeature(FeatureType.ACTION, (ACTION,))}}
    sizes = {"chunk_size": host.spec.horizon, "n_action_steps": host.spec.horizon}
    config = make_policy_config(name, device="cpu", train_expert_only=True, **features, **sizes)
    config.device = "meta"
    with torch.device("meta"):
        stock = get_policy_class(name)(config)
    stock.model.load_state_dict(host.model.state_dict(), strict=False, assign=True)
    for path, buffer in host.model.named_buffers():
        owner, _, leaf = path.rpartition(".")
        setattr(stock.model.get_submodule(owner), leaf, buffer)
    for part in stock.modules():
        if hasattr(part, "lm_head"):
            part.lm_head = None  # Never used.
    return stock


def inputs(name, host, count):
    """Ours and the stock policy's, from the same frames."""
    frames = {camera: torch.randint(256, (count, 3, SIDE, SIDE), dtype=torch.uint8).to(DEVICE) for camera in CAMERAS}
    state, actions = torch.rand(count, STATE).to(DEVICE), torch.rand(count, host.spec.horizon, ACTION).to(DEVICE)
    real = torch.ones_like(actions[..., 0], dtype=torch.bool)
    ours = Batch(Observation(state, [INSTRUCTION] * count, frames), actions, real, state, real[:, 0])
    tokens, mask = host.tokenize([INSTRUCTION + "\n"] * count, 200, DEVICE)
    if name == "pi05":
        tokens, mask = (torch.nn.functional.pad(x, (0, 200 - PROMPT_TOKENS)) for x in (tokens, mask))
    stock = {f"observation.images.{camera}": x / 255 for camera, x in frames.items()}
    stock |= {"observation.language.tokens": tokens, "observation.language.attention_mask": mask}
    return ours, stock | {"observation.state": state, "action": actions}


def resized(host, observation):
    return replace(observation, images={camera: host.resize(x) for camera, x in observation.images.items()})


def in_turns(jobs, repeats):
    """Median seconds and peak GPU memory. Taking turns spreads a busy machine's noise over all of them."""
    seconds, memory = defaultdict(list), {}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            if DEVICE.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
            start = time.perf_counter()
            job()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
                memory[name] = torch.cuda.max_memory_allocated() / 1e9
            seconds[name].append(time.perf_counter() - start)
    stock = statistics.median(next(iter(seconds.values()))[1:])
    for name, (_, *times) in seconds.items():
        median, peak = statistics.median(times), f"{memory[name]:.1f}" if memory else "-"
        print(f"| {name} | {median:.3f} | {min(times):.3f} to {max(times):.3f} | {median / stock:.3f} | {peak} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("host", choices=["smolvla", "pi05"])
    parser.add_argument("--horizon", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    for flag in ("--chunk-only", "--bf16", "--compile"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    ours = build_ours(options.host, options.horizon)
    host, stock = ours.host, build_stock(options.host, ours.host)
    precision = torch.autocast(DEVICE.type, torch.bfloat16, enabled=options.bf16)
    if options.compile:
        for unit in host.shard_units():
            unit.compile()
        stock.model.forward, stock.model.sample_actions = map(
            torch.compile, (stock.model.forward, stock.model.sample_actions)
        )
    print(f"{options.host} on {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}, {vars(options)}")
    print("| | median seconds | range | against stock | peak GB |\n|---|---|---|---|---|")

    one, stock_one = inputs(options.host, host, 1)
    noise = torch.randn(1, *host.noise_shape, device=DEVICE)
    chunks = {
        "stock chunk": lambda: stock.predict_action_chunk(dict(stock_one)),
        "lit chunk": lambda: ours.eval().sample(resized(host, one.observation), noise),
    }
    in_turns({name: precision(job) for name, job in chunks.items()}, options.repeats)
    if options.chunk_only:
        return

    def stepper(policy, loss):
        optimizer = torch.optim.AdamW([x for x in policy.parameters() if x.requires_grad], lr=1e-5, fused=True)

        def step():
            policy.train()
            precision(loss)().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    batch, stock_batch = inputs(options.host, host, options.batch_size)
    backbone = {id(parameter): parameter for parameter in host.parameter_roles().backbone}
    first = copy.deepcopy(ours, backbone)
    first.enter(1)
    steps = {
        "stock step": stepper(stock, lambda: stock(dict(stock_batch))[0]),
        "Stage 2 step": stepper(ours, lambda: ours(replace(batch, observation=resized(host, batch.observation))).loss),
        "Stage 1 step": stepper(first, lambda: first(batch).loss),
    }
    in_turns(steps, options.repeats)


if __name__ == "__main__":
    main()
