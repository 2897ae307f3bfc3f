"""Fifty million references.

SARAH-3's files of single-row chunks hold 124,800 references each. Here 401 such files, on a grid four cells wide, are
indexed, and a tenth of them for comparison. What a pixel reads is the growth of the server's `rchar` in `/proc`, so it
includes the source chunks.
"""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil

import archives
import sarah
from clients import body
from harness import MB, Bench, folder_bytes, peak_rss, preload, timed

Y, X = 30, 2


def write_rows(out: Path, files: int, rows: int) -> None:
    """Writing so many chunks is slow, so one file is copied and only its times are changed."""
    out.mkdir()
    archives.sarah(replace(archives.KINDS["sarah"], shape=(rows, 4), chunks=(1, 1, 4), out=out), 0)
    first = next(out.iterdir()).rename(out / "0000.nc")
    for day in range(1, files):
        with h5py.File(shutil.copy(first, out / f"{day:04}.nc"), "r+") as file:
            file["time"][:] += day


def run(bench: Bench) -> None:
    files, rows = bench.size((401, 2600), (20, 40))
    folder = preload(bench.cached("sarah-rows", lambda out: write_rows(out, files, rows)))
    paths, index = sorted(folder.iterdir()), bench.folder() / "d.parq"
    few, many = (f"{count * rows * sarah.STEPS_PER_FILE:,} references" for count in (files // 10, files - 1))

    tenth = bench.zarrgate("index", *paths[: files // 10], "-o", bench.folder() / "d.parq")
    whole = bench.zarrgate("index", *paths[:-1], "-o", index)
    bench.record(f"Index {many}", whole.seconds)
    bench.compare("Peak memory", whole.peak_bytes, few, tenth.peak_bytes, within=1.5, unit="B")
    appended = bench.zarrgate("index", *paths, "-o", index, "--update")
    bench.record(f"Append a file, making {files * rows * sarah.STEPS_PER_FILE:,}", appended.seconds)
    bench.record("Size of the index", folder_bytes(index), unit="B")

    with bench.serve(index, "--allow", folder) as server:
        process = psutil.Process(server.process.pid)
        before = process.io_counters().read_chars
        # Arrow's times go out by `sendfile`, which would count as reading.
        seconds, reply = timed(lambda: body(server.url + sarah.pixel_path(Y, X, "parquet")))
        share = (process.io_counters().read_chars - before) / folder_bytes(index)
        np.testing.assert_array_equal(pd.read_parquet(io.BytesIO(reply))["SIS"], sarah.h5py_pixel(folder, Y, X))
        bench.record("First touch of a pixel", seconds)
        bench.record("Bytes that it reads, as a share of the index", 100 * share, unit="%", at_most=2)
        bench.record("Peak memory of the server", peak_rss(process.pid), unit="B", at_most=200 * MB)
