"""What a run or a result records of the software that made it."""

from importlib.metadata import version

# Here, since an editable install's metadata keeps the version that it was installed at.
VERSION = "0.4.0"


def library_versions(*more: str) -> dict[str, str]:
    """Of robolit, of the libraries that decide its numbers, and of any `more`."""
    names = ("lerobot", "torch", "transformers", "accelerate", "numpy", *more)
    return {"robolit": VERSION} | {name: version(name) for name in names}
