"""Hosts, loaded by name when they are asked for."""

from pkgutil import resolve_name

from robolit.errors import RobolitError, require_extra, unknown
from robolit.hosts.base import FrameEncoder, HostSpec, Size, Stack, TrainableHost

__all__ = ["HOSTS", "FrameEncoder", "HostSpec", "Size", "Stack", "TrainableHost", "host_class"]

HOSTS = {
    "compact": "robolit.hosts.compact.host:CompactHost",
    "smolvla": "robolit.hosts.foundation.smolvla:SmolVlaHost",
    "pi05": "robolit.hosts.foundation.pi05:Pi05Host",
    "molmoact2": "robolit.hosts.foundation.molmoact2:MolmoAct2Host",
    "fastwam": "robolit.hosts.foundation.fastwam:FastWamHost",
    "imagewam": "robolit.hosts.foundation.imagewam:ImageWamHost",
}
# What each one's extra, of the same name, brings.
_NEEDS = {"smolvla": "num2words", "pi05": "sentencepiece", "fastwam": "diffusers", "imagewam": "diffusers"}


def host_class(name: str) -> type[TrainableHost]:
    """A host of ours by name, or anyone's as `package.module:Class`."""
    if name not in HOSTS and ":" not in name:
        raise unknown("host", name, [*HOSTS, "package.module:Class"])
    if name in _NEEDS:
        require_extra(name, _NEEDS[name])
    try:
        found = resolve_name(HOSTS.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise RobolitError(f"The host {name} could not be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, TrainableHost)):
        raise RobolitError(f"{name} is not a subclass of robolit.hosts.TrainableHost.")
    return found
