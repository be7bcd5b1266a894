"""Our simulators, and how any benchmark is found."""

from collections.abc import Mapping
from typing import Any

from robolit.errors import RobolitError
from robolit.evaluation.contract import Benchmark, Robot
from robolit.registry import BENCHMARKS

DEFAULT = "libero"  # Public datasets and checkpoints do not say where they come from.


def find_benchmark(name: Any) -> Benchmark:
    """From a registered name, `package.module:object`, a subclass of `Benchmark` or an instance of one."""
    found = BENCHMARKS.get(name)
    if isinstance(found, type) and issubclass(found, Benchmark):
        try:
            found = found()
        except TypeError as error:
            raise RobolitError(f"The benchmark {found.__name__} cannot be made with no arguments: {error}.") from None
    if not isinstance(found, Benchmark):
        raise RobolitError(f"{name!r} is no benchmark. It must subclass robolit.evaluation.contract.Benchmark.")
    if not isinstance(getattr(found, "name", None), str) or not isinstance(getattr(found, "robot", None), Robot):
        raise RobolitError(f"The benchmark {type(found).__name__} needs a `name`, and a `robot` that is a Robot.")
    if any(isinstance(names, str) for names in (found.axes, found.renderings, found.robot.cameras)):
        raise RobolitError(f"The axes, renderings and cameras of {found.name} must be tuples, such as ('front',).")
    return found


def usual_benchmark(origin: Mapping[str, str], shifted: bool = False) -> str:
    """The name of the benchmark for a dataset or a policy of this `origin`; with `shifted`, one that has shifts."""
    name = origin["simulator"] if origin.get("simulator") in BENCHMARKS.names() else DEFAULT
    return (shifted and find_benchmark(name).shifted) or name
