"""Export.

`zarrgate export` turns `sarah` into chunks of all time steps by 4×4 pixels, under Blosc zstd level 1. The peer is a
script that loads every file into memory with h5py and writes the same sharded Zarr v3 store with TensorStore. Each
run is a whole process, start-up and indexing included. The two stores are compared afterwards.
"""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import tensorstore

from harness import MIB, Bench, Finished, command, folder_bytes


def write_with_tensorstore(folder: Path, model: Path, out: Path) -> None:
    """Writes the array that `model` describes."""
    metadata = json.loads((model / "zarr.json").read_text())
    values, filled = np.empty(metadata["shape"], metadata["data_type"]), 0
    for path in sorted(folder.glob("*.nc")):
        with h5py.File(path) as file:
            steps = len(file[model.name])
            file[model.name].read_direct(values, dest_sel=np.s_[filled : filled + steps])
            filled += steps
    # zarrgate leaves flushing to the system too.
    spec = {"driver": "zarr3", "kvstore": f"file://{out}", "metadata": metadata, "context": {"file_io_sync": False}}
    tensorstore.open(spec, create=True, delete_existing=True).result().write(values).result()


def run(bench: Bench) -> None:
    folder, name = bench.archive("sarah"), bench.spec("sarah").variable
    ours, theirs = bench.scratch / "ours", bench.scratch / "theirs"

    def export(memory: str) -> Finished:
        def once() -> Finished:
            shutil.rmtree(ours, ignore_errors=True)
            return bench.zarrgate("export", folder, ours, "--chunks", "time=-1,lat=4,lon=4", "--memory", memory)

        runs = sorted((once() for _ in range(bench.size(3, 1))), key=lambda run: run.seconds)
        return runs[len(runs) // 2]

    tight, plenty = export("256MiB"), export("2GiB")
    script = (sys.executable, __file__, folder, ours / name, theirs)
    peer = bench.median_of(lambda: command(*script, env={"PYTHONPATH": ":".join(sys.path)}).seconds)
    stores = [tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}"}) for path in (ours / name, theirs)]
    got, want = (store.result().read().result() for store in stores)
    np.testing.assert_array_equal(got, want)

    bench.compare("Export", plenty.seconds, "h5py, then TensorStore", peer, faster=2)
    bench.compare("Export with `--memory 256MiB`", tight.seconds, "with 2 GiB", plenty.seconds, within=2)
    bench.record("Its peak memory", tight.peak_bytes, unit="B", at_most=256 * MIB)
    bench.compare("Size of the store", folder_bytes(ours / name), "TensorStore", folder_bytes(theirs), unit="B")


if __name__ == "__main__":
    write_with_tensorstore(*map(Path, sys.argv[1:]))
