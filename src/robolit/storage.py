"""Files and folders that are whole or absent, whenever the process dies."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robolit.errors import RobolitError

PARTIAL = ".partial"
LOCK = ".lock"


def cache_root() -> Path:
    """The folder in ROBOLIT_CACHE, or ~/.cache/robolit."""
    return Path(os.environ.get("ROBOLIT_CACHE", Path.home() / ".cache" / "robolit"))


def digest(document: Any) -> str:
    """A short name for a JSON document."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path at which to build a file or folder, and gives it the name `path` once it is whole."""
    draft = path.with_name(path.name + PARTIAL)
    if draft.is_dir():
        shutil.rmtree(draft)
    yield draft
    for file in [draft, *draft.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    draft.replace(path)


def discard(folder: Path) -> None:
    """Deletes a folder, renaming it first so that half of it is never found under its name."""
    doomed = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.replace(doomed))


def write_json(path: Path, document: Any) -> None:
    """Writes a document, whole or not at all."""
    with atomic(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file. A key that is given twice is refused, where `json` would keep the last."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise RobolitError(f"{path} sets {Counter(key for key, _ in pairs).most_common(1)[0][0]} twice.")
        return found

    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=once_each)
    except FileNotFoundError:
        raise RobolitError(f"{path} is missing.") from None
    except (ValueError, RecursionError) as error:
        raise RobolitError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict):
        raise RobolitError(f"{path} must hold a JSON object.")
    return document


def check_format(stored: dict[str, Any], path: Path, version: int) -> None:
    """Refuses a document from `path` that is not in the format `version`."""
    found = stored.get("format_version")
    if found is None:
        raise RobolitError(f"{path} has no format_version, so robolit did not write it. Move it away.")
    if found != version:
        raise RobolitError(f"{path} is in format {found}, and this robolit reads format {version}. Upgrade robolit.")


def require_space(needs: dict[Path, int], advice: str) -> None:
    """Refuses if a disk cannot take the bytes that are to be written to its folders, which need not exist yet."""
    disks: dict[int, float] = {}
    for folder, size in needs.items():
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        disks[disk] = total = disks.get(disk := existing.stat().st_dev, 0) + size
        if total > (free := shutil.disk_usage(existing).free):
            raise RobolitError(
                f"This needs {total / 1e9:.3g} GB on the disk of {folder}, which has {free / 1e9:.3g} free. {advice}"
            )


def append_line(path: Path, record: dict[str, Any]) -> None:
    """Adds a record to a JSON Lines file."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")


def read_lines(path: Path, drop_torn_end: bool = True) -> list[Any]:
    """The records of a JSON Lines file. A last line that a crash cut short is not one."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    records = []
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except ValueError as error:
            if number < len(lines) or line.endswith(b"\n") or not drop_torn_end:
                raise RobolitError(f"Line {number} of {path} is not valid UTF-8 JSON: {error}.") from None
    return records


def write_lines(path: Path, records: list[dict[str, Any]]) -> None:
    """Writes a JSON Lines file, whole or not at all."""
    with atomic(path) as draft:
        draft.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def differences(stored: Any, wanted: Any, name: str = "") -> list[str]:
    """Where two JSON documents differ, in words."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return [
            line
            for key in stored | wanted
            for line in differences(stored.get(key), wanted.get(key), f"{name}.{key}" if name else key)
        ]
    if (
        isinstance(stored, list)
        and isinstance(wanted, list)
        and len(stored) == len(wanted)
        and dict in map(type, stored)
    ):
        return differences(dict(enumerate(stored)), dict(enumerate(wanted)), name)
    return [] if stored == wanted else [f"{name} is {stored!r} there and {wanted!r} here"]


@contextmanager
def claim(folder: Path, manifest: str, identity: dict[str, Any], **notes: Any) -> Iterator[None]:
    """Holds an output folder for one job: a new folder, or one that the same job left.

    The manifest stores `identity`, which must match for the job to go on, and `notes`, which need not.
    """
    if folder.is_file():
        raise RobolitError(f"{folder} is a file. Choose another --out.")
    path = folder / manifest
    if not path.exists() and any(entry.name not in (LOCK, manifest + PARTIAL) for entry in folder.glob("*")):
        raise RobolitError(f"{folder} holds other files and has no {manifest}. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RobolitError(f"Another process is writing to {folder}. Wait, or choose another --out.") from None
    try:
        if path.exists():
            stored = read_json(path)
            changed = differences({key: stored.get(key) for key in identity}, json.loads(json.dumps(identity)))
            if changed:
                raise RobolitError(
                    f"{folder} holds different work: {'; '.join(changed)}. "
                    "Repeat its command to resume it, or choose another --out."
                )
        else:
            write_json(path, identity | notes)
        yield
    finally:
        lock.release()
