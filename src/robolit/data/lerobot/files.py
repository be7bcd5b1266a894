"""Opens a dataset's files, and says of one that cannot be read why, and what would help."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import pyarrow as pa

from robolit.errors import RobolitError

LFS_POINTER = b"version https://git-lfs"


def remedy(path: Path) -> str:
    """How to get a whole copy of `path`. Only what was downloaded can be downloaded again."""
    if any(
        folder.name.startswith("datasets--") or (folder / ".cache/huggingface/download").is_dir()
        for folder in path.parents
        if folder != Path.home()
    ):
        return "Download the dataset again, with `hf download --repo-type dataset --force-download`"
    return "Restore it from a copy, if you have one"


def refuse_pointer(path: Path) -> None:
    """Raises if `path` is what a clone made without Git LFS holds in place of a large file."""
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(LFS_POINTER):
        raise RobolitError(
            f"{path} is a Git LFS pointer, not the file itself. Install Git LFS, and run `git lfs pull` in the clone."
        )


@contextmanager
def reading(path: Path, otherwise: str = "") -> Iterator[None]:
    """Turns a failure to read the table or video at `path` into a RobolitError.

    Args:
        path: The file that the block reads.
        otherwise: What else the user can do, as a clause that follows "or".
    """
    try:
        yield
    except (OSError, pa.ArrowException, av.FFmpegError) as error:
        if isinstance(error, PermissionError):
            raise RobolitError(f"{path} could not be read: you have no permission to.") from None
        refuse_pointer(path)
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        if not path.exists():
            cause = "it is missing"
        elif "magic bytes" in cause or "moov atom" in cause:
            cause = "it has no footer, as when a recording or a copy is interrupted"
        verb = "read" if path.suffix == ".parquet" else "decoded"
        advice = remedy(path) + f", or {otherwise}" * bool(otherwise)
        raise RobolitError(f"{path} could not be {verb}: {cause.rstrip('.')}. {advice}.") from None
