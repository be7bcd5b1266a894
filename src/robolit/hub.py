"""A name that may be a folder or a repository on the Hugging Face Hub. Nothing here uploads."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import RevisionNotFoundError

from robolit.errors import RobolitError

COMPACT_VISION, COMPACT_LANGUAGE = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
COMPACT_MAX_TOKENS = 128  # of an instruction
SENTENCE_MODEL = COMPACT_LANGUAGE


def not_downloaded(*models: str | Path, cause: Exception) -> RobolitError:
    """The error for `models`, folders or Hub ids, that failed to load, with how to fetch them by hand."""
    if Path(models[0]).expanduser().exists() or str(models[0]).startswith(("/", ".", "~")):
        return RobolitError(f"{models[0]} could not be loaded: {str(cause).splitlines()[0]}")
    commands = " and ".join(f"`hf download {model}`" for model in models)
    return RobolitError(
        f"{' and '.join(map(str, models))} could not be loaded: {str(cause).splitlines()[0]}\n"
        f"Where there is a network, run {commands} (after `hf auth login`, for a gated model). "
        f"Then copy the models--* folders from its ~/.cache/huggingface/hub to {constants.HF_HUB_CACHE} here."
    )


def download_weights(*models: str) -> None:
    """Brings each model's model.safetensors into the Hub's cache."""
    try:
        for model in models:
            hf_hub_download(model, "model.safetensors")
    except OSError as error:
        raise not_downloaded(*models, cause=error) from None


def _is_hub_id(name: str | Path) -> bool:
    return isinstance(name, str) and not Path(name).exists() and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))


def _not_found(name: str | Path, kind: str, cause: Exception, also: str = "") -> RobolitError:
    return RobolitError(
        f"{name} is not a folder, and the Hub gave no {kind} of that name ({type(cause).__name__}). {also}"
        "Check the spelling and the network; for a private one, run `hf auth login`."
    )


def folder_or_download(name: str | Path, kind: str, revision: str | None = None) -> Path:
    """The folder `name`, or else that repository of `kind` "model" or "dataset". Only a string can be a Hub id."""
    if not _is_hub_id(name):
        return Path(name).expanduser()
    try:
        return Path(snapshot_download(str(name), repo_type=kind, revision=revision))
    except (OSError, ValueError) as error:
        raise _not_found(name, kind, error) from None


def dataset_folder(name: str | Path, tags: Sequence[str]) -> Path:
    """Finds a dataset where LeRobot would: as a folder, under HF_LEROBOT_HOME, on the Hub, or in a cache of the Hub.

    Args:
        name: A folder or, as a string, an id such as "user/pick".
        tags: The first is downloaded if the repository has it, and else main. Without the Hub, any cached one serves.
    """
    home = Path(os.environ.get("HF_LEROBOT_HOME", Path(constants.HF_HOME) / "lerobot")).expanduser()
    recorded = (home / name / "meta" / "info.json").is_file()
    # Without `data`, it is what LeRobot leaves after fetching only the metadata.
    if isinstance(name, str) and not Path(name).exists() and recorded and (home / name / "data").is_dir():
        return home / name
    if not _is_hub_id(name):
        return Path(name).expanduser()
    download = partial(snapshot_download, str(name), repo_type="dataset")
    try:
        try:
            return Path(download(revision=tags[0]))
        except RevisionNotFoundError:
            return Path(download())
    except (OSError, ValueError) as error:
        for revision in (tags[0], "main", *tags[1:]):
            for cache in (constants.HF_HUB_CACHE, home / "hub"):
                with suppress(OSError, ValueError):
                    return Path(download(revision=revision, cache_dir=cache, local_files_only=True))
        if recorded:
            return home / name
        raise _not_found(name, "dataset", error, f"Nor is it in {home}. ") from None
