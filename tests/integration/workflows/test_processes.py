"""Splitting a batch, among processes or passes, changes nothing that is learned."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import robolit
from robolit import RobolitError
from robolit.hosts.cnn.encoders import Convolution
from robolit.policy.run import Run, find_checkpoint
from robolit.registry import HOSTS
from robolit.storage import read_lines
from robolit.testing import random_batch, tiny_policy
from robolit.training.parallel import ParallelConfig, recomputing

# An odd batch, so that the processes' parts differ in size, and in their counts of real actions and goals.
OPTIONS = {"size": "tiny", "steps": 5, "stage1_steps": 2, "batch_size": 5, "horizon": 4, "train_backbone": True}
OPTIONS |= {"save_every": 4, "lr": 1e-3, "device": "cpu"}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
# hosts/test_visuomotor.py splits the batches of the other two, in one process.
SPLIT = [host for host in HOSTS.ours if host not in ("act", "diffusion")]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def train_in_two(runs):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += [
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
        Path(__file__).with_name("in_processes.py"),
    ]
    done = subprocess.run([*launcher, json.dumps(runs)], env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]


def assert_same_training(run, expected, tolerance=1e-4):
    for ours, theirs in zip(*(read_lines(Run(x).metrics) for x in (run, expected)), strict=True):
        assert ours["train"] == pytest.approx(theirs["train"], rel=tolerance)
    ours, theirs = (load_file(find_checkpoint(x).folder / "model.safetensors") for x in (run, expected))
    assert ours.keys() == theirs.keys()
    # A step moves a weight by about 1e-3. Adam also makes whole steps of rounding, where a gradient is all but zero.
    gaps = torch.cat([(ours[name].float() - theirs[name].float()).abs().flatten() for name in ours])
    assert (gaps > tolerance / 10).float().mean() < 0.002


@pytest.fixture(scope="module")
def alone(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return {host: robolit.train(toy, folder / host, host=host, **OPTIONS).run for host in SPLIT}


@pytest.fixture(scope="module")
def in_two(toy, tmp_path_factory):
    folder, runs = tmp_path_factory.mktemp("two"), []
    for host in SPLIT:
        sharded = {"fsdp": True, "gradient_checkpointing": host != "compact"}
        for name, options in (("copies", {"micro_batch_size": 2}), ("shards", sharded)):
            runs.append(OPTIONS | options | {"data": str(toy), "host": host, "out": str(folder / name / host)})
    # A sharded run that stopped in mid-stage, and its optimiser, go on in shards.
    stopped = robolit.train(toy, folder / "stopped", host="smolvla", **OPTIONS).run
    Run(stopped).checkpoint(5).rename(folder / "discarded")
    sharded = next(run for run in runs if run["host"] == "smolvla" and "fsdp" in run)
    train_in_two([*runs, sharded | {"out": str(stopped)}])
    return folder


@pytest.mark.parametrize("kind", ["copies", "shards"])
@pytest.mark.parametrize("host", SPLIT)
def test_two_processes_train_what_one_does(host, kind, alone, in_two):
    assert_same_training(in_two / kind / host, alone[host])
    assert robolit.load(in_two / kind / host).checkpoint.training == robolit.load(alone[host]).checkpoint.training


def test_a_run_goes_on_with_another_number_of_processes(toy, alone, in_two, tmp_path):
    assert_same_training(in_two / "stopped", alone["smolvla"])
    Run(in_two / "shards" / "pi05").checkpoint(5).rename(tmp_path / "discarded")
    assert_same_training(robolit.train(toy, in_two / "shards" / "pi05", host="pi05", **OPTIONS).run, alone["pi05"])


def test_the_comparison_notices_another_batch(toy, alone, tmp_path):
    with pytest.raises(AssertionError):
        assert_same_training(robolit.train(toy, tmp_path, **OPTIONS | {"batch_size": 4}).run, alone["compact"])


def test_accelerate_launch_resumes_after_one_process_is_killed(toy, tmp_path):
    options = {"size": "tiny", "steps": 40, "batch_size": 4, "horizon": 4, "save_every": 5, "lr": 1e-4}
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    command += ["-m", "robolit", "train", "--data", toy, "--out", tmp_path / "two", "--device", "cpu", "--json"]
    command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
    first = psutil.Popen(command, env=os.environ | LOOPBACK, stderr=subprocess.DEVNULL)
    while max(Run(tmp_path / "two").saved_steps(), default=0) < 15 and first.poll() is None:
        time.sleep(0.01)
    next(child for child in first.children() if child.environ().get("RANK") == "1").kill()
    assert first.wait() != 0 and Run(tmp_path / "two").saved_steps()[-1] < 40

    second = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert json.loads(second.stdout)["steps"] == 40 and second.stderr.count("Going on from step") == 1
    assert_same_training(tmp_path / "two", robolit.train(toy, tmp_path / "one", **options).run)


@pytest.mark.parametrize("host", SPLIT)
def test_bf16_keeps_fp32_weights_and_nearly_the_same_losses(host, toy, alone, tmp_path):
    run = robolit.train(toy, tmp_path, host=host, precision="bf16", **OPTIONS).run
    ours, theirs = (read_lines(Run(x).metrics)[-1]["train"] for x in (run, alone[host]))
    assert ours != theirs and ours == pytest.approx(theirs, rel=0.1)
    weights = load_file(find_checkpoint(run).folder / "model.safetensors")
    assert {x.dtype for name, x in weights.items() if x.is_floating_point() and ".text_encoder." not in name} == {
        torch.float32
    }


@pytest.mark.parametrize("name", SPLIT)
def test_checkpointing_reaches_the_layers(name):
    policy, host = tiny_policy(name, "lit")
    policy.enter(2, train_backbone=True)

    def kept_bytes():
        kept = {}
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.update({x.data_ptr(): x}), lambda x: x):
            policy.train()(random_batch(host))
        return sum(x.nbytes for x in kept.values())

    parts = [part for unit in host.shard_units() for part in unit.modules()]
    linears = [part for part in parts if isinstance(part, torch.nn.Linear | Convolution)]
    calls = []
    for linear in linears:
        linear.register_forward_pre_hook(lambda linear, _: calls.append(linear))
    before = kept_bytes()
    with recomputing(host):
        assert kept_bytes() < 0.8 * before
        loss, _ = policy(random_batch(host)).loss, calls.clear()
        loss.backward()
    assert len(set(calls)) > 0.7 * len(linears) and kept_bytes() == before


def test_a_batch_that_cannot_be_shared_is_refused():
    layout = ParallelConfig(processes=2, sharded=False, bf16=False, checkpointing=False, micro_batch_size=2)
    assert [(part.start, part.stop) for part in layout.parts(5, with_images=True)] == [(0, 1), (1, 2), (2, 3), (3, 5)]
    with pytest.raises(RobolitError, match="cannot be shared by 2"):
        layout.parts(1, with_images=True)
