"""Latent Interface Training: robot policies that keep working when the camera moves or the light changes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robolit.errors import RobolitError

if TYPE_CHECKING:
    from robolit.analysis.comparison import compare
    from robolit.data.validation import check
    from robolit.deploy.publish import push
    from robolit.deploy.server import serve
    from robolit.policy.trained import load
    from robolit.workflows.collect import collect
    from robolit.workflows.demo import demo
    from robolit.workflows.evaluate import evaluate
    from robolit.workflows.inspect import inspect
    from robolit.workflows.replay import replay
    from robolit.workflows.study import study
    from robolit.workflows.train import dry_run, train
    from robolit.workflows.trial import trial

__all__ = [
    "RobolitError",
    "check",
    "collect",
    "compare",
    "demo",
    "dry_run",
    "evaluate",
    "inspect",
    "load",
    "push",
    "replay",
    "serve",
    "study",
    "train",
    "trial",
]

# Imported on first use: `robolit --help` and `robolit.method` must not wait for the rest.
_HOMES = {
    "check": "data.validation",
    "collect": "workflows.collect",
    "compare": "analysis.comparison",
    "demo": "workflows.demo",
    "dry_run": "workflows.train",
    "evaluate": "workflows.evaluate",
    "inspect": "workflows.inspect",
    "load": "policy.trained",
    "push": "deploy.publish",
    "replay": "workflows.replay",
    "serve": "deploy.server",
    "study": "workflows.study",
    "train": "workflows.train",
    "trial": "workflows.trial",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'robolit' has no attribute {name!r}")
    return getattr(import_module(f"robolit.{_HOMES[name]}"), name)
