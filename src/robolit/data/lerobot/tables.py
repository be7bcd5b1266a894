"""The rows of a dataset's listed episodes, from whichever of its tables hold them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robolit.data.findings import Findings, some
from robolit.data.lerobot.files import reading, remedy
from robolit.data.lerobot.metadata import Metadata
from robolit.errors import RobolitError


@dataclass(frozen=True)
class Rows:
    """One episode's rows, in order.

    Attributes:
        path: The table that holds the first of them.
        places: (rows,) Where each is in its table.
        columns: Each as (rows, width). One that does not hold the same count of values in every row is None.
        split: Whether the rest are in other tables.
    """

    path: Path
    places: np.ndarray
    columns: dict[str, np.ndarray | None]
    split: bool = False

    def scalar(self, key: str) -> np.ndarray | None:
        """(rows,) The first value in each row of a column, if there is such a column."""
        return None if (values := self.columns.get(key)) is None else values[:, 0]


def _matrix(column: pa.ChunkedArray) -> np.ndarray | None:
    values = column.combine_chunks()
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while hasattr(values, "value_lengths"):
        if values.null_count or len(values.value_lengths().unique()) > 1:
            return None
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1) if len(values) else None


def _episodes_in(path: Path, keys: list[str], listed: dict[int, int]) -> dict[int, Rows]:
    """A table's rows by episode. `listed` has the lengths of those that the listing puts in this table."""
    with reading(path), pq.ParquetFile(path) as file:
        stored = set(file.schema_arrow.names)
        table = file.read([key for key in keys if key in stored], use_threads=False)
    whole = Rows(path, np.arange(len(table)), {key: _matrix(table[key]) for key in table.column_names})
    if (owners := whole.scalar("episode_index")) is None:
        if len(listed) > 1 and sum(listed.values()) != len(table):
            raise RobolitError(f"{path} has no episode_index column, and its rows do not add up to its episodes.")
        owners = np.repeat(list(listed), list(listed.values()) if len(listed) != 1 else len(table))
    steps = whole.scalar("frame_index")
    order = np.argsort(owners, kind="stable") if steps is None or not len(owners) else np.lexsort((steps, owners))
    indices, starts = np.unique(owners[order], return_index=True)
    return {
        int(index): Rows(path, places, {key: x if x is None else x[places] for key, x in whole.columns.items()})
        for index, places in zip(indices, np.split(order, starts[1:]), strict=False)
    }


def stacked(parts: list[Rows], key: str) -> np.ndarray | None:
    """(rows, width) A column of all the `parts`, or None unless each has it at the same width."""
    found = [values for part in parts if (values := part.columns.get(key)) is not None]
    return np.vstack(found) if len(found) == len(parts) and len({x.shape[1] for x in found}) == 1 else None


def _together(parts: list[Rows]) -> Rows:
    """An episode that runs on from one table into another."""
    steps, places = stacked(parts, "frame_index"), np.concatenate([part.places for part in parts])
    order = np.arange(len(places)) if steps is None else np.argsort(steps[:, 0], kind="stable")
    columns = {key: x if (x := stacked(parts, key)) is None else x[order] for key in parts[0].columns}
    return Rows(parts[0].path, places[order], columns, split=len(parts) > 1)


def read_rows(meta: Metadata, keys: list[str], findings: Findings) -> dict[int, Rows]:
    """Reads the columns `keys`, where the tables have them, for each listed episode in order.

    An episode is taken from the table that the listing names. The other tables are searched only if it is not whole
    there, since LeRobot reads them all and its tools have written listings that name the wrong one.
    """
    lengths = {index: int(entry["length"]) for index, entry in meta.episodes.items()}
    listed: dict[Path, dict[int, int]] = defaultdict(dict)
    for index, entry in meta.episodes.items():
        if lengths[index] and (path := meta.file(entry)):
            listed[path][index] = lengths[index]
    keys = list(dict.fromkeys(["episode_index", "frame_index", *keys]))
    tables, failures = {}, dict[int, RobolitError]()
    for path, own in listed.items():
        try:
            tables[path] = _episodes_in(path, keys, own)
        except RobolitError as error:
            failures |= dict.fromkeys(own, error)

    # Where each episode has a table of its own, people delete one and renumber the files of the rest.
    if meta.is_old and not failures and {index for table in tables.values() for index in table} != set(lengths):
        renamed = [path for path, table in tables.items() if len(table) == len(listed[path]) == 1]
        if renamed := [path for path in renamed if tables[path].keys() != listed[path].keys()]:
            tables |= {path: dict(zip(listed[path], tables[path].values(), strict=True)) for path in renamed}
            findings.warnings.append(
                f"The episode_index in {some(path.name for path in renamed)} is not the file's number, which is used."
            )

    found = {
        index: rows
        for path, table in tables.items()
        for index, rows in table.items()
        if len(rows.places) == listed[path].get(index)
    }
    unlisted = sorted(set(meta.root.glob("data/*/[!.]*.parquet")) - set(listed))
    if lacking := [index for index, length in lengths.items() if length and index not in found]:
        for path in unlisted:
            with suppress(RobolitError):
                tables[path] = _episodes_in(path, keys, {})
        pieces = defaultdict(list)
        for table in tables.values():
            for index, rows in table.items():
                pieces[index].append(rows)
        for index in lacking:
            whole = [rows for rows in pieces[index] if len(rows.places) == lengths[index]]
            if pieces[index]:
                found[index] = whole[0] if len(whole) == 1 else _together(pieces[index])
            elif index in failures:
                raise failures[index]
        counts = {index: len(found[index].places) if index in found else 0 for index in lacking}
        if wrong := [index for index in lacking if counts[index] != lengths[index]]:
            first, *others = wrong
            findings.errors.append(
                f"Episode {first} of {meta.root} has {counts[first]} rows, but its listing says {lengths[first]}"
                + f"; episodes {some(others)} differ too" * bool(others)
                + ". If rows were removed on purpose, correct the listing in meta/episodes. "
                + f"{remedy(meta.root / 'data')}."
            )
    if not found:
        raise RobolitError(f"The tables in {meta.root / 'data'} hold none of its episodes.")
    used = {rows.path for rows in found.values()}
    if not meta.chosen and (skipped := [path.relative_to(meta.root) for path in unlisted if path not in used]):
        findings.warnings.append(f"These tables are skipped, since the listing puts no episode there: {some(skipped)}.")
    if empty := [index for index, length in lengths.items() if not length]:
        findings.warnings.append(f"Episodes {some(empty)} are listed with no rows, and are skipped.")
    return dict(sorted(found.items()))
