"""Configs as JSON and back, with the parts in them: loss functions, transforms, augmentations and goals.

A part is anything callable. It is stored as what it is: where its code lives, its settings and, unless the code is
ours, a digest of that code. So an edit to a part makes another run, and reading a config runs nobody's code.
"""

import ast
import inspect
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from robolit.errors import RobolitError
from robolit.registry import import_object, reference
from robolit.storage import digest

PART, CODE = "$part", "$code"
# By description, the outside parts that the caller handed over: a closure cannot be imported by name.
_described: dict[str, Any] = {}


@dataclass(frozen=True)
class Unavailable:
    """Stands for a part whose code cannot be had. Whatever does not use it, such as acting, still works."""

    description: dict[str, Any]
    reason: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise RobolitError(self.reason)

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self()


def _is_installed(code: Any) -> bool:
    return code.co_filename.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), "<frozen"))


def _sources(value: Any, seen: set[Any]) -> Iterator[Any]:
    """The text of a function or class without its comments, the constants that it reads, and those of its helpers."""
    classes = value.__mro__ if isinstance(value, type) else ()
    for function in (value, *(member for owner in classes for member in vars(owner).values())):
        if not inspect.isfunction(function) or function in seen or str(function.__module__).startswith("robolit."):
            continue
        if _is_installed(function.__code__) and function.__module__ != value.__module__:
            continue  # A base class from a library, which may be upgraded.
        if function.__name__.startswith("__") and function.__name__ != "__call__" and is_dataclass(value):
            continue
        seen.add(function)
        # Code that was sent to a worker process no longer knows its file.
        code = function.__code__.replace(
            co_filename=function.__globals__.get("__file__", function.__code__.co_filename)
        )
        try:
            yield ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
        except (OSError, SyntaxError):  # It was typed at a prompt, or is a lambda in the middle of a statement.
            yield [
                code.co_code.hex(),
                *(repr(x) for x in code.co_consts if not inspect.iscode(x)),
            ]
        read = inspect.getclosurevars(function)
        named = sorted({**read.globals, **read.nonlocals, **(function.__kwdefaults__ or {})}.items())
        for used in (*(function.__defaults__ or ()), *(x for _, x in named)):
            if inspect.isfunction(used) and not _is_installed(used.__code__):
                yield from _sources(used, seen)
            elif isinstance(used, int | float | str | tuple):
                with suppress(RobolitError):
                    yield to_json(used)


def _describe(part: Any) -> dict[str, Any]:
    code: Any
    if isinstance(part, partial):
        code, settings = partial, {"function": part.func, "args": part.args, "keywords": part.keywords}
    elif inspect.ismethod(part):
        code, settings = part.__func__, {"self": part.__self__}
    elif inspect.isroutine(part) or isinstance(part, type):
        code, settings = part, {}
    elif is_dataclass(part):
        code, settings = type(part), {field.name: getattr(part, field.name) for field in fields(part)}
    else:
        code, settings = (
            type(part),
            {name: x for name, x in getattr(part, "__dict__", {}).items() if not name.startswith("_")},
        )
    description = {PART: reference(code), **to_json(settings)}
    if not description[PART].startswith("robolit."):
        description[CODE] = digest(list(_sources(code, set())))
        _described[digest(description)] = part
    return description


def to_json(value: Any) -> Any:
    """A config, or anything in one, as a JSON document."""
    if isinstance(value, Unavailable):
        return value.description
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_json(item) for item in value]
    if callable(value):
        return _describe(value)
    if is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    if " at 0x" not in repr(value):
        return repr(value)
    if not hasattr(value, "__dict__"):
        raise RobolitError(f"A run cannot store {value!r}. Give your part settings that are numbers, text or lists.")
    return _describe(value)


def _rebuild(description: dict[str, Any], trusted: bool, whole: bool) -> Any:
    if digest(description) in _described:
        return _described[digest(description)]
    name = description[PART]
    try:
        part = import_object(name, trusted)
    except RobolitError as error:
        return Unavailable(description, str(error))
    if isinstance(part, type) and is_dataclass(part) and "__call__" in dir(part):
        with suppress(ValidationError, PydanticUserError):
            part = TypeAdapter(part).validate_python(
                {k: _with_parts(x, trusted, whole) for k, x in description.items()}
            )
    ours = name.startswith("robolit.") and CODE not in description
    if callable(part) and not isinstance(part, type) and (ours or to_json(part) == description):
        return part
    return Unavailable(description, f"{name} is not what this run was trained with. Pass the part as it was then.")


def _with_parts(document: Any, trusted: bool, whole: bool) -> Any:
    if isinstance(document, list):
        return [_with_parts(item, trusted, whole) for item in document]
    if not isinstance(document, dict):
        return document
    if PART in document:
        part = _rebuild(document, trusted, whole)
        return part() if whole and isinstance(part, Unavailable) else part
    return {key: _with_parts(item, trusted, whole) for key, item in document.items()}


def from_json[T](kind: type[T], document: Any, trusted: bool = False, whole: bool = False) -> T:
    """The config of type `kind` that `to_json` stored.

    Outside parts are imported only if they are `trusted`. One that cannot be had is an error if the config must be
    `whole`, and else becomes `Unavailable`.
    """
    try:
        return TypeAdapter(kind).validate_python(_with_parts(document, trusted, whole))
    except ValidationError as error:
        first = error.errors()[0]
        raise RobolitError(f"The stored {'.'.join(map(str, first['loc']))} is not valid: {first['msg']}.") from None
