"""A tiny size is a small random checkpoint in upstream's own layout, so that it loads as the real one does."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Tokenizer

from robolit.hosts.base import Size
from robolit.hosts.weights import TINY, loading
from robolit.method import InterfaceConfig
from robolit.provenance import library_versions
from robolit.storage import atomic, cache_root, digest

BYTES = sorted(ByteLevel.alphabet())


def tiny_size(options: Any) -> Size:
    """A size for tests, from a host's `Config` with its own dimensions shrunk."""
    interface = InterfaceConfig(latents=6, width=32, heads=2, groups=2, goal_tokens=2, mlp_width=32)
    return Size(
        replace(options, backbone=TINY, sampling_steps=3), interface, steps=200, batch_size=8, lr=3e-3, backbone_lr=1e-3
    )


def byte_tokenizer(added: Sequence[str] = (), **special: Any) -> Any:
    """A tokenizer with one token for each byte, and the `added` special ones."""
    vocabulary = {token: index for index, token in enumerate(["<|endoftext|>", *BYTES])}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[], **special)
    tokenizer.add_tokens(list(added), special_tokens=True)
    return tokenizer


def locate(name: str, write_tiny: Callable[[Path], None]) -> str:
    """The model's name as it is or, for `tiny`, the folder that `write_tiny` fills the first time."""
    if name != TINY:
        return str(Path(name).expanduser()) if name.startswith("~") else name
    source = Path(write_tiny.__code__.co_filename)
    folder = cache_root() / TINY / f"{source.stem}-{digest([source.read_text(encoding='utf-8'), library_versions()])}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as draft, torch.random.fork_rng(devices=[]), loading(TINY):
                draft.mkdir()
                torch.default_generator.manual_seed(0)
                write_tiny(draft)
    return str(folder)
