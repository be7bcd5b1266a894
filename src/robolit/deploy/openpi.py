"""openpi's messages: MessagePack maps, with NumPy arrays as tagged maps of bytes."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from robolit.errors import RobolitError, unknown
from robolit.policy.protocol import Query

KEYS = ("images", "state", "prompt", "seed", "step")
STATE_PARTS = ("joint_position", "gripper_position")  # as openpi's DROID client sends the state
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


def _unpadded(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Without the black bars that openpi's clients put around an image of this size's proportions."""
    if image.ndim != 3 or not image.size:
        return image
    ratio = max(trained / given for trained, given in zip(size, image.shape, strict=False))
    height, width = (round(trained / ratio - 0.499) for trained in size)  # They round down.
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    inside = image[top : top + height, left : left + width]
    return inside if np.count_nonzero(inside) == np.count_nonzero(image) else image


def read_query(
    message: bytes | str, rename: Mapping[str, str], prompt: str | None, cameras: Mapping[str, Sequence[int]]
) -> Query:
    """Takes `images` and `state`, or flat keys such as `observation/state` and `observation/wrist`.

    Of the images, those of the policy's `cameras` are kept, which are given with their heights and widths. The query's
    `step` is -1 if the message has none.
    """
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
    if "state" not in named and all(part in named for part in STATE_PARTS):
        named["state"] = [number for part in STATE_PARTS for number in np.ravel(named[part])[:MAX_ITEMS].tolist()]
    if "state" not in named:
        raise RobolitError("The message has no state.")
    if (instruction := document.get("prompt", prompt)) is None:
        raise RobolitError("The message has no prompt. Send one, or serve with --prompt.")
    require_short("The prompt", instruction)
    for key in ("seed", "step"):
        if (number := document.get(key)) is not None and (type(number) is not int or number < 0):
            raise RobolitError(f"The {key} must be a whole number from 0, not {reprlib.repr(number)}.")
    state, step = named["state"], document.get("step")
    if isinstance(state, list) and not all(isinstance(x, int | float) for x in state):
        raise RobolitError("The state must be one list of numbers.")
    images = {
        name: _unpadded(_channels_last(name, named[name]), size) for name, size in cameras.items() if name in named
    }
    if missing := [name for name in cameras if name not in images]:
        sent = ", ".join(name[:40] for name in named if name != "state") or "none"
        raise RobolitError(f"No image from the camera {missing[0]}; the message has {sent}. See --rename and --absent.")
    return Query(images, state, instruction, document.get("seed"), step=-1 if step is None else step)
