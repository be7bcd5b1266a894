"""Loads pretrained weights, strictly: upstream loaders go on with random ones when some are missing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.utils import logging

from robolit.errors import RobolitError
from robolit.hub import not_downloaded

ALIGNMENT_BYTES = 64
TINY = "tiny"  # In place of a model's name: the same classes, small and random.
# The goal encoders and the interfaces in the authors' pi0.5 and MolmoAct2.
AUTHORS_PARTS = re.compile(r"(se3_encoder|aggregator|goal_se3_encoder|goal_queries|semantic_visual_aggregator)\b")


def weightless() -> bool:
    """Whether modules are now being built on the meta device. A host must then load no weights."""
    return nn.Linear(1, 1, bias=False).weight.is_meta


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Silences the report of the layers that we leave out, and explains a failed download."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise not_downloaded(name, cause=error) from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def from_pretrained(model_class: Any, name: str | Path, **options: Any) -> Any:
    """A model from safetensors. One that lacks a tensor, or has one of another shape, is refused."""
    with loading(name):
        model, report = model_class.from_pretrained(
            str(name), use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    if wrong := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise RobolitError(f"{name} is not the {model_class.__name__} that this host needs: see its {wrong[0]}.")
    return model


def fetch(name: str | Path, *patterns: str) -> Path:
    """A folder as it is, or those files of a model on the Hub."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    with loading(name):
        return Path(snapshot_download(str(name), allow_patterns=list(patterns)))


def read_tensors(name: str | Path, pattern: str = "model*.safetensors") -> dict[str, Tensor]:
    """All tensors in the files that match `pattern`, from a folder or a Hub id."""
    if not (files := sorted(fetch(name, pattern).glob(pattern))):
        raise RobolitError(f"{name} has no {pattern}.")
    with loading(name):
        return {key: tensor for file in files for key, tensor in load_file(file).items()}


def unwrapped(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Each of upstream's wrappers puts another `model.` before the names."""
    return {re.sub(r"^(model\.)+", "", key): tensor for key, tensor in tensors.items()}


def policy_tensors(checkpoint: str) -> dict[str, Tensor]:
    """Those of a LeRobot policy, by the names that its model has now. One with an interface of its own is refused."""
    from lerobot.policies.utils import rename_legacy_vision_model_keys

    tensors = unwrapped(read_tensors(checkpoint))
    if theirs := next(filter(AUTHORS_PARTS.match, tensors), None):
        raise RobolitError(
            f"{checkpoint} was trained with the code of LIT's authors: it holds {theirs}. robolit's interface is laid "
            "out differently and cannot take those weights, and the expert is of no use without them. "
            "Start from a stock policy, or from none."
        )
    rename_legacy_vision_model_keys(nn.Module(), tensors, "")
    return tensors


def aligned(tensor: Tensor) -> Tensor:
    """As torch allocates it. A file's tensors lie anywhere, and some CPUs then round their products differently."""
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT_BYTES else tensor


def assign(module: nn.Module, tensors: Mapping[str, Tensor], source: str | Path, optional: Iterable[str] = ()) -> None:
    """Sets all of the module's tensors, in float32. Only those under `optional` may be absent, or not fit."""
    wanted, optional = module.state_dict(), tuple(optional)
    misfits = {key for key, tensor in tensors.items() if key in wanted and tensor.shape != wanted[key].shape}
    for key in sorted(misfits):
        if not key.startswith(optional):
            shapes = f"{tuple(tensors[key].shape)}, not {tuple(wanted[key].shape)}"
            raise RobolitError(f"{source} does not fit this host: its {key} is {shapes}.")
    fitting = {key: aligned(tensor.float()) for key, tensor in tensors.items() if key not in misfits}
    missing = module.load_state_dict(fitting, strict=False, assign=True).missing_keys
    if missing := [key for key in missing if not key.startswith(optional)]:
        raise RobolitError(f"{source} does not fit this host: it lacks {missing[0]} and {len(missing) - 1} more.")
