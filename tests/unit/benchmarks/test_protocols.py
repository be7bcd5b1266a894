from pathlib import Path

import pytest

from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.stock import Libero
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.storage import read_json

PUBLISHED = Path(__file__).parents[3] / "bench" / "results"


@pytest.mark.parametrize("benchmark", [Tabletop(), Libero(None, 128, "draft"), LiberoShifts(None, 128, "draft")])
def test_new_results_have_the_protocol_of_the_published_ones(benchmark):
    """Or they would neither resume nor compare."""
    stored = read_json(PUBLISHED / f"{benchmark.name}-compact" / "blind" / "seed0" / "protocol.json")["protocol"]
    assert benchmark.protocol() | {key: stored[key] for key in ("execute_steps", "seed")} == stored
