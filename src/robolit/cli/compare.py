"""`robolit compare`."""

from dataclasses import dataclass
from pathlib import Path

import tyro

import robolit
from robolit.cli.common import Json, parse, report


@dataclass
class Options:
    """Set results side by side on the episodes that they share. Differences are each policy minus the first."""

    results: tyro.conf.Positional[list[Path]]
    """Results folders, or folders of them. Shards are merged, and seeds are pooled."""
    out: Path | None = None
    """Also write a report: .html, .png, .md, .tex or .csv."""
    inspection: Path | None = None
    """A report of `robolit inspect`, whose attention maps and goal video the .html is to show."""
    pool_by_name: bool = False
    """Count results of one name as seeds of one recipe, even if their data or options differ."""
    json: Json = False


def main(arguments: list[str]) -> None:
    """Runs the command on the words that follow its name."""
    options = parse(Options, "compare", arguments)
    comparison = robolit.compare(
        options.results, out=options.out, inspection=options.inspection, pool_by_name=options.pool_by_name
    )
    report(
        comparison.document, f"{comparison}\n\nWrote {options.out}" if options.out else str(comparison), options.json
    )
