"""openpi's messages: MessagePack maps, with NumPy arrays as tagged maps of bytes."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from robolit.errors import RobolitError, unknown
from robolit.policy.protocol import Query

KEYS = ("images", "state", "prompt", "seed")
FLAT_KEY = re.compile(r"observation[/.](?:images[/.])?(.+)")
MAX_ITEMS = 4096  # in a list or a map; arrays travel as bytes
MAX_TEXT = 2000  # characters of a prompt or a name


def _tagged(array: np.ndarray) -> dict[bytes, Any]:
    return {b"__ndarray__": True, b"dtype": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}


def _untagged(found: dict[Any, Any]) -> Any:
    if b"__ndarray__" in found:
        # frombuffer refuses arrays of objects, which would be raw pointers.
        array = np.frombuffer(found[b"data"], found[b"dtype"]).reshape(found[b"shape"])
        return array if array.ndim else array.item()
    return found[b"data"] if b"__npgeneric__" in found else found


def pack(document: Mapping[str, Any]) -> bytes:
    """A message of plain values and NumPy arrays."""
    return msgpack.packb(document, default=_tagged)


def unpack(message: bytes | str) -> dict[Any, Any]:
    """The map in a message. Raises if it is not one of openpi's."""
    try:
        document = msgpack.unpackb(message, object_hook=_untagged, max_array_len=MAX_ITEMS, max_map_len=MAX_ITEMS)
    except (ValueError, TypeError, KeyError, SyntaxError) as error:
        raise RobolitError(f"The message is not openpi's MessagePack: {error!r:.200}") from None
    if not isinstance(document, dict):
        raise RobolitError(f"The message must be a map with the keys {', '.join(KEYS)}.")
    return document


def require_short(kind: str, text: Any) -> None:
    """Raises unless `text` is text of at most `MAX_TEXT` characters. A longer one would stall every other client."""
    if not isinstance(text, str):
        raise RobolitError(f"{kind} must be text, not {type(text).__name__}.")
    if len(text) > MAX_TEXT:
        raise RobolitError(f"{kind} has {len(text):,} characters, and the limit is {MAX_TEXT:,}.")


def _channels_last(camera: str, image: Any) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        raise RobolitError(f"The image from {camera} must be an array. For a camera that is gone, serve with --absent.")
    # openpi's ALOHA clients put the channels first.
    return np.moveaxis(image, 0, 2) if image.ndim == 3 and image.shape[0] == 3 != image.shape[2] else image


def read_query(message: bytes | str, rename: Mapping[str, str], prompt: str | None) -> Query:
    """Takes `images` and `state`, or flat keys such as `observation/state` and `observation/wrist`."""
    document = unpack(message)
    if not isinstance(document.setdefault("images", {}), dict):
        raise RobolitError("images must map each camera's name to its image.")
    for key in (*document, *document["images"]):
        require_short("A key", key)
    parts = [*document["images"].items(), *([("state", document["state"])] if "state" in document else [])]
    for key in document:
        if flat := FLAT_KEY.fullmatch(str(key)):
            parts.append((flat[1], document[key]))
        elif key not in KEYS:
            raise unknown("key", key, KEYS)
    named = {rename.get(name, name): value for name, value in parts}
    if len(named) < len(parts):
        raise RobolitError("The message gives the state, or one camera's image, twice.")
    if "state" not in named:
        raise RobolitError("The message has no state.")
    if (instruction := document.get("prompt", prompt)) is None:
        raise RobolitError("The message has no prompt. Send one, or serve with --prompt.")
    require_short("The prompt", instruction)
    seed, state = document.get("seed"), named.pop("state")
    if seed is not None and (type(seed) is not int or seed < 0):
        raise RobolitError(f"The seed must be a whole number from 0, not {reprlib.repr(seed)}.")
    if isinstance(state, list) and not all(isinstance(x, int | float) for x in state):
        raise RobolitError("The state must be one list of numbers.")
    return Query({name: _channels_last(name, image) for name, image in named.items()}, state, instruction, seed)
