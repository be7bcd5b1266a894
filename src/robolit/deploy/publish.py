"""Uploads a policy to the Hub. Nothing else in robolit does, and this only when it is called."""

import re
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, ModelCardData

from robolit.errors import RobolitError
from robolit.policy.checkpoint import OPTIMIZER, WEIGHTS, Checkpoint
from robolit.policy.run import find_checkpoint


def _code(text: object) -> str:
    return "`" + re.sub(r"[`|\s]+", " ", str(text)) + "`"


def model_card(checkpoint: Checkpoint, repository: str) -> str:
    """The README of a policy's repository on the Hub, in Markdown."""
    trained, training = checkpoint.config, checkpoint.training
    tags = ["robolit", "robotics", "latent-interface-training", trained.recipe.name]
    metadata = ModelCardData(library_name="lerobot", pipeline_tag="robotics", tags=tags)
    facts = {
        "host": _code(trained.host),
        "recipe": _code(trained.recipe.name) + ", with language shown to the expert" * trained.show_language,
        "training": f"{training['step']:,} of {training['steps']:,} steps, seed {training['seed']}, "
        + ("with" if training["augment"] else "without")
        + " augmentation",
        "cameras": ", ".join(f"{_code(name)} ({size[0]} by {size[1]})" for name, size in trained.image_sizes.items()),
        "state": ", ".join(map(_code, trained.state_names)),
        "actions": f"{trained.horizon} of {len(trained.action_range.low)} numbers at {trained.fps:g} Hz, "
        f"of which {trained.execute_steps} are executed",
    }
    rows = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    return f"""---
{metadata.to_yaml()}
---

# {repository}

A robot policy trained with robolit, which implements Latent Interface Training (arXiv 2609.12641).

| | |
|---|---|
{rows}

```python
import robolit

policy = robolit.load("{repository}")
chunk = policy.predict(images=images, state=state, instruction=instruction)
```

With robolit installed, LeRobot's commands take `--policy.path={repository}`.

This card reports no evaluation. The weights include the pretrained backbone's, whose licence applies to them.
"""


def push(run: str | Path, repository: str, *, checkpoint: int | None = None, public: bool = False) -> str:
    """Uploads a checkpoint, without its optimiser, in one commit. Returns the repository's address.

    Args:
        run: A run, or a checkpoint's folder.
        repository: As USER/NAME.
        checkpoint: The step of the run's checkpoint. Default: the latest.
        public: Lets anyone see it. Otherwise the repository must be private.
    """
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
        raise RobolitError(f"Name the repository as USER/NAME, not {repository!r}.")
    found = find_checkpoint(run, checkpoint)
    if found.training["stage"] == 1:
        raise RobolitError(f"{found.folder} is from Stage 1, which cannot act. Finish the run first.")
    found.tensors(WEIGHTS)  # Shows that it is whole.
    files = [CommitOperationAdd(name, found.folder / name) for name in found.file_names() if name != OPTIMIZER]
    files.append(CommitOperationAdd("README.md", model_card(found, repository).encode()))
    hub = HfApi()
    try:
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        if not public and not hub.repo_info(repository).private:
            raise RobolitError(f"{repository} exists and anyone can see it. Pass --public, or name another.")
        hub.create_commit(repository, files, commit_message=f"Add the policy at step {found.training['step']}")
    except RobolitError:
        raise
    except Exception as error:  # The Hub's client raises those of whichever HTTP library its version uses.
        raise RobolitError(
            f"The Hub did not take {repository}: {str(error).partition('\n')[0].rstrip('.')}. "
            "Check the network, and run `hf auth login` with a token that can write."
        ) from None
    return str(address)
