"""Hosts, loaded by name when they are asked for."""

from pkgutil import resolve_name

from robolit.errors import RobolitError, unknown
from robolit.hosts.base import FrameEncoder, HostSpec, Size, TrainableHost

__all__ = ["HOSTS", "FrameEncoder", "HostSpec", "Size", "TrainableHost", "host_class"]

HOSTS = {"compact": "robolit.hosts.compact.host:CompactHost"}


def host_class(name: str) -> type[TrainableHost]:
    """A host of ours by name, or anyone's as `package.module:Class`."""
    if name not in HOSTS and ":" not in name:
        raise unknown("host", name, [*HOSTS, "package.module:Class"])
    try:
        found = resolve_name(HOSTS.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise RobolitError(f"The host {name} could not be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, TrainableHost)):
        raise RobolitError(f"{name} is not a subclass of robolit.hosts.TrainableHost.")
    return found
