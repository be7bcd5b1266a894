"""Writes LIBERO-Spatial demonstrations held as tables in the layout of LIBERO's own HDF5 files.

    python scripts/tables_to_hdf5.py TABLES OUT

TABLES holds `demos/<task>.parquet` (columns episode_id, step_idx, action, bddl_file) and `initial_states.json`.
The tables have only the first simulator state of a demonstration, so `states` has one row.
"""

import argparse
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd


def convert(tables: Path, out: Path) -> list[Path]:
    starts = json.loads((tables / "initial_states.json").read_bytes())
    out.mkdir(parents=True, exist_ok=True)
    written = []
    for path in sorted((tables / "demos").glob("*.parquet")):
        table = pd.read_parquet(path, columns=["episode_id", "step_idx", "action", "bddl_file"])
        written.append(out / f"{path.stem}_demo.hdf5")
        with h5py.File(written[-1], "x") as file:
            data = file.create_group("data")
            data.attrs["bddl_file_name"] = table["bddl_file"].iloc[0]
            for episode_id, steps in table.sort_values("step_idx").groupby("episode_id"):
                name = f"demo_{episode_id.rsplit('/', 1)[1]}"
                demo = data.create_group(name)
                demo["actions"] = np.stack(steps["action"]).astype(np.float64)
                demo["states"] = np.array([starts[path.stem][name]["initial_state"]])
            data.attrs["num_demos"] = len(data)
    return written


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    print(f"Wrote {len(convert(arguments.tables, arguments.out))} files to {arguments.out}")
