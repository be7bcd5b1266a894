"""Hosts: a backbone and an action expert, for LIT to join. Each is imported only when it is asked for."""

from typing import Any

from robolit.errors import RobolitError, require_extra
from robolit.hosts.base import FrameEncoder, Size, Stack, TrainableHost
from robolit.registry import HOSTS

__all__ = ["FrameEncoder", "Size", "Stack", "TrainableHost", "host_class"]

# What each one's extra, of the same name, brings.
_NEEDS = {"smolvla": "num2words", "pi05": "sentencepiece", "fastwam": "diffusers", "imagewam": "diffusers"}
_NEEDS |= {"diffusion": "diffusers"}


def host_class(name: Any, trusted: bool = True) -> type[TrainableHost]:
    """The host that a registered name, `package.module:Class` or the class itself stands for."""
    if isinstance(name, str) and name in _NEEDS:
        require_extra(name, _NEEDS[name])
    if not (isinstance(found := HOSTS.get(name, trusted), type) and issubclass(found, TrainableHost)):
        raise RobolitError(f"{name} is not a subclass of robolit.hosts.TrainableHost.")
    return found
