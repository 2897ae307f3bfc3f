"""A cached pixel, and warming.

`zarrgate warm` runs on `sarah-long`; its limit is a C program that inflates every chunk and compresses it with zstd
level 1 on every core, and the two take turns five times. A new server then answers pixels of 350,640 steps to curl,
over one connection. Each figure is the median of the replies whose `Zarrgate-Cache` header names that cache. xarray
reads the same pixels in process, from a local copy in time-contiguous 2×2 chunks that is already open. nginx sends our
own replies as files.
"""

import os
import shutil
import statistics
from functools import partial

import numpy as np
import xarray as xr

import floor
import peers
import sarah
from clients import arrow_column, body, curl, median_seconds
from harness import Bench, folder_bytes, preload, timed


def warm(bench: Bench, source: tuple[object, ...]) -> tuple[object, ...]:
    cache, table, rounds = bench.folder(), floor.chunk_table(bench, sarah.LONG), []
    for _ in range(bench.size(5, 1)):
        shutil.rmtree(cache)
        ours = bench.zarrgate("warm", *source, "--cache-dir", cache).seconds
        rounds.append((ours, floor.inflate_seconds(bench, sarah.LONG, table, then_zstd=True, repeats=1)))
    seconds, limit = map(statistics.median, zip(*rounds, strict=True))
    os.sync()
    bench.compare("`zarrgate warm`", seconds, "libdeflate, then zstd 1", limit, within=1.5)
    sources = folder_bytes(bench.data / sarah.LONG)
    bench.compare("Tiles on disk", folder_bytes(cache / "warm"), "the files", sources, within=1, unit="B")
    return *source, "--cache-dir", cache


def run(bench: Bench) -> None:
    warmed = warm(bench, bench.indexed(sarah.LONG))
    cells, replies = sarah.scattered(bench, sarah.LONG, 40), bench.folder()
    copy = xr.open_zarr(preload(peers.rechunked_copy(bench)), chunks=None, consolidated=False).SIS
    on_copy = statistics.median(timed(copy[:, y, x].load)[0] for y, x in cells)

    with bench.serve(*warmed) as server, bench.nginx(replies) as nginx:
        from_disk = median_seconds(curl([server.url + sarah.pixel_path(*cell) for cell in cells]), "tile-disk")
        bench.compare("Arrow, tile on disk", from_disk, "xarray on the copy", on_copy, faster=2)
        y, x = cells[0]
        np.testing.assert_array_equal(arrow_column(body(server.url + sarah.pixel_path(y, x))), copy[:, y, x])
        for format, name in (("arrow", "Arrow"), ("csv", "CSV"), ("json", "JSON"), ("parquet", "Parquet")):
            (replies / format).write_bytes(body(server.url + sarah.pixel_path(y, x, format)))
            transfers = curl([server.url + sarah.pixel_path(*cell, format) for cell in cells[:10]] * 4)
            compare = partial(bench.compare, f"{name}, tile in memory", median_seconds(transfers, "tile-memory"))
            if format == "arrow":
                compare("xarray on the copy", on_copy, faster=2)
            limit = median_seconds(curl([f"{nginx}/{format}"] * 40))
            compare("nginx", limit, within=4 if format in ("csv", "json") else None)
