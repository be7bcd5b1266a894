"""A name that may be a folder or a repository on the Hugging Face Hub. Nothing here uploads."""

import re
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import RevisionNotFoundError

from robolit.errors import RobolitError

COMPACT_VISION, COMPACT_LANGUAGE = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"


def not_downloaded(*models: str | Path, cause: Exception) -> RobolitError:
    if Path(models[0]).expanduser().exists() or str(models[0]).startswith(("/", ".", "~")):
        return RobolitError(f"{models[0]} could not be loaded: {str(cause).splitlines()[0]}")
    commands = " and ".join(f"`hf download {model}`" for model in models)
    return RobolitError(
        f"{' and '.join(map(str, models))} could not be loaded: {str(cause).splitlines()[0]}\n"
        f"Where there is a network, run {commands} (after `hf auth login`, for a gated model). "
        f"Then copy the models--* folders from its ~/.cache/huggingface/hub to {constants.HF_HUB_CACHE} here."
    )


def download_weights(*models: str) -> None:
    try:
        for model in models:
            hf_hub_download(model, "model.safetensors")
    except OSError as error:
        raise not_downloaded(*models, cause=error) from None


def folder_or_download(name: str | Path, kind: str, revision: str | None = None, tag: str | None = None) -> Path:
    """Only a string is taken for a Hub id. The `tag` is used if the repository has it."""
    folder = Path(name).expanduser()
    if folder.exists() or not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return folder
    try:
        try:
            return Path(snapshot_download(name, repo_type=kind, revision=revision or tag))
        except RevisionNotFoundError:
            return Path(snapshot_download(name, repo_type=kind, revision=revision))
    except (OSError, ValueError) as error:
        raise RobolitError(
            f"{name} is not a folder, and the Hub gave no {kind} of that name ({type(error).__name__}). "
            "Check the spelling and the network; for a private one, run `hf auth login`."
        ) from None
