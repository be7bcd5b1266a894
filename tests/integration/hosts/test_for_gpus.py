"""What a foundation host needs on a GPU and from published checkpoints, as far as a CPU can show it."""

import weakref

import pytest
import torch
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode

from robolit import RobolitError, testing
from robolit.hosts import host_class
from robolit.training.experiment import trains_on_cpu
from robolit.training.parallel import ParallelConfig, recomputing


def test_pi05_starts_from_a_checkpoint_in_the_layout_of_pi05_base(tmp_path):
    donor, host = testing.tiny_policy("pi05", "baseline")[1], testing.tiny_policy("pi05", "baseline")[1]
    theirs = {key: x + 1 for key, x in donor.model.state_dict().items()}
    renamed = {key.replace("vision_tower.", "vision_tower.vision_model."): x for key, x in theirs.items()}
    prefix = "paligemma_with_expert.paligemma."
    renamed[f"{prefix}lm_head.weight"] = renamed.pop(f"{prefix}model.language_model.embed_tokens.weight")
    save_file(renamed, tmp_path / "model.safetensors")
    host.adopt(str(tmp_path))
    torch.testing.assert_close(host.model.state_dict(), theirs)


@pytest.mark.parametrize(
    ("name", "part"),
    [("pi05", "model.aggregator.queries"), ("pi05", "model.se3_encoder.bias"), ("molmoact2", "goal_se3_encoder.bias")],
)
def test_a_checkpoint_with_the_authors_interface_is_refused(name, part, tmp_path):
    host = testing.tiny_policy(name, "baseline")[1]
    tensors = {f"model.{key}": x.clone() for key, x in host.model.state_dict().items()}
    save_file(tensors | {part: torch.zeros(2)}, tmp_path / "model.safetensors")
    with pytest.raises(RobolitError, match="the code of LIT's authors"):
        host.adopt(str(tmp_path))


def test_molmoact2_keeps_no_index_as_large_as_its_tokens():
    host, sizes = testing.tiny_policy("molmoact2", "lit")[1], [0]
    seen = testing.random_batch(host).observation
    host.requires_grad_()

    def keep(tensor):
        sizes.append(tensor.untyped_storage().nbytes() // 8 * (tensor.dtype == torch.int64))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
        layer = host.encode(seen, with_images=True).layers[0]
    assert 0 < max(sizes) < layer.semantic.values.numel() / 4


class Copies(TorchDispatchMode):
    """Watches the bf16 copies of some weights."""

    def __init__(self, weights):
        super().__init__()
        self.weights, self.made = {id(x) for x in weights}, []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if operation is torch.ops.aten._to_copy.default and id(arguments[0]) in self.weights:
            self.made.append(weakref.ref(result))
        return result


def test_under_checkpointing_no_layer_keeps_a_bf16_copy_of_its_weights():
    host = testing.tiny_policy("pi05", "baseline")[1].requires_grad_()
    layout, seen = ParallelConfig(1, False, True, True, None), testing.random_batch(host).observation
    with recomputing(host), layout.autocast(torch.device("cpu")), Copies(host.layers.parameters()) as copies:
        features = host.encode(seen, with_images=True)
        assert features.layers and copies.made and not any(copy() is not None for copy in copies.made)


def test_fastwam_keeps_off_a_macs_gpu(monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert [host_class(name).best_device() for name in ("fastwam", "compact")] == ["cpu", "mps"]
    assert [trains_on_cpu("auto", name) for name in ("fastwam", "compact")] == [True, False]


def test_pi05_resizes_bytes_on_the_cpu_since_cuda_cannot():
    class Elsewhere(torch.Tensor):
        """Refuses, as CUDA does, to be resized until it is brought to the CPU."""

        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            assert function is not torch.nn.functional.interpolate
            result = super().__torch_function__(function, types, arguments, options)
            return result.as_subclass(torch.Tensor) if function is torch.Tensor.cpu else result

    host = testing.tiny_policy("pi05", "baseline")[1]
    frames = torch.full((1, 3, 48, 64), 200, dtype=torch.uint8).as_subclass(Elsewhere)
    assert host.resize(frames).shape == (1, 3, *host.image_size)
