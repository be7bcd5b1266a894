"""The parts that a run is made of, by name: ours, those of installed packages, and anyone's.

A part is named by a name in its registry, by `package.module:object` or, in Python, by the object itself. A package
adds names through the entry-point groups `robolit.hosts`, `robolit.recipes`, `robolit.goals`, `robolit.augmentations`
and `robolit.benchmarks`.
"""

import inspect
import sys
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from robolit.errors import RobolitError, unknown

# Objects that the caller handed over. Those of a script or a notebook cannot be imported again.
_given: dict[str, Any] = {}


def reference(value: Any) -> str:
    """`package.module:object` for a class or a function, which `import_object` then finds in this process."""
    module = value.__module__
    if module == "__main__":  # Another process knows a script by its file's name.
        functions = filter(inspect.isfunction, (value, *vars(value).values()))
        files = (x.__globals__.get("__file__") for x in functions if x.__globals__.get("__name__") == module)
        module = next((Path(file).stem for file in files if file), module)
    _given[name := f"{module}:{value.__qualname__}"] = value
    return name


def _is_registered(module: str) -> bool:
    return any(point.module == module for point in entry_points() if point.group.startswith("robolit."))


def import_object(name: str, trusted: bool) -> Any:
    """The object that `package.module:object` names.

    Args:
        name: The module and the object in it.
        trusted: Whether the user named it. A name that comes from a file imports only our own code, or a
            module that an installed package has registered.
    """
    if name in _given:
        return _given[name]
    module = name.partition(":")[0]
    if not (trusted or module in sys.modules or module.startswith("robolit.") or _is_registered(module)):
        raise RobolitError(
            f"This needs the outside code {name}, and importing it would run it. "
            "If you trust that code, pass --trust-code (in Python, trust_code=True)."
        )
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise RobolitError(f"{name} could not be imported: {error}.") from None


@dataclass(frozen=True)
class Registry:
    """The parts of one kind. Each is imported only when it is asked for."""

    kind: str
    ours: dict[str, str]  # by name, the `package.module:object` of the part or of a dict that holds it
    _added: dict[str, Any] = field(default_factory=dict)

    def _all(self) -> dict[str, Any]:
        installed = {point.name: point.value for point in entry_points(group=f"robolit.{self.kind}s")}
        return self.ours | {name: value for name, value in (installed | self._added).items() if name not in self.ours}

    def is_ours(self, name: Any) -> bool:
        """Whether it is the name of a part that robolit ships."""
        return isinstance(name, str) and name in self.ours

    def names(self) -> list[str]:
        """Ours, and then those that installed packages have registered."""
        return list(self._all())

    def register(self, name: str, part: Any) -> None:
        """Gives `part` a name in this process. A name that is taken is refused."""
        if self._all().get(name, part) is not part:
            raise RobolitError(f"There is a {self.kind} named {name} already.")
        self._added[name] = part

    def get(self, name: Any, trusted: bool = True) -> Any:
        """The part that `name` stands for.

        Args:
            name: A registered name, `package.module:object`, or the part itself.
            trusted: False if the name comes from a file and the user has not passed `--trust-code`.
        """
        if not isinstance(name, str):
            return name
        entries = self.ours if name in self.ours else self._all()  # Listing the packages takes a while.
        if name not in entries and ":" not in name:
            raise unknown(self.kind, name, [*entries, "package.module:object"])
        found = entries.get(name, name)
        found = import_object(found, trusted) if isinstance(found, str) else found
        return found.get(name, found) if isinstance(found, dict) else found


HOSTS = Registry(
    "host",
    {
        "cnn": "robolit.hosts.cnn.host:CnnHost",
        "compact": "robolit.hosts.compact.host:CompactHost",
        "act": "robolit.hosts.visuomotor.act:ActHost",
        "diffusion": "robolit.hosts.visuomotor.diffusion:DiffusionHost",
        "smolvla": "robolit.hosts.foundation.smolvla:SmolVlaHost",
        "pi05": "robolit.hosts.foundation.pi05:Pi05Host",
        "molmoact2": "robolit.hosts.foundation.molmoact2:MolmoAct2Host",
        "fastwam": "robolit.hosts.foundation.fastwam:FastWamHost",
        "imagewam": "robolit.hosts.foundation.imagewam:ImageWamHost",
    },
)
_PAPERS = ("lit", "baseline", "baseline-pose", "staged", "latents-only", "direct-vision", "no-stage1", "no-pose")
RECIPES = Registry(
    "recipe",
    dict.fromkeys((*_PAPERS, "blind"), "robolit.method.recipes:RECIPES")
    | {"lit-robust": "robolit.training.robust:LIT_ROBUST"},
)
GOALS = Registry("goal", dict.fromkeys(("pose", "joints"), "robolit.data.goals.finding:find_goal"))
AUGMENTATIONS = Registry(
    "augmentation",
    {
        "none": "robolit.data.augmentation:NONE",
        "mild": "robolit.data.augmentation:MILD",
        "strong": "robolit.data.strong_augmentation:STRONG",
    },
)
BENCHMARKS = Registry(
    "benchmark",
    {
        "tabletop": "robolit.benchmarks.tabletop.benchmark:Tabletop",
        "so101": "robolit.benchmarks.so101.benchmark:So101",
        "libero": "robolit.benchmarks.libero.stock:Libero",
        "libero-shifts": "robolit.benchmarks.libero.shifts:LiberoShifts",
        "libero-plus": "robolit.benchmarks.libero.plus:LiberoPlus",
    },
)
