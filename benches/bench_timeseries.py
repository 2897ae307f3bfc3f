"""xarray on the `timeseries` view.

xarray without dask reads `sarah-long` over HTTP. Opening is timed apart from reading. The cold pixel comes from a
server with an empty cache; all else comes after `zarrgate warm`, from a new server for each shape. The scattered pixels
are read one after another. kerchunk reads the first tenth of the pixel's steps, and its time is multiplied by ten. It
and the cold server take five turns, and their figures are medians.
"""

import statistics

import numpy as np
import xarray as xr

import peers
import sarah
from harness import Bench, timed

SHAPES = ("timeseries", "time=-1,lat=1,lon=1", "time=-1,lat=2,lon=2", "time=-1,lat=4,lon=4", "time=87660,lat=4,lon=4")


def open_view(dataset_url: str, shape: str) -> xr.DataArray:
    return xr.open_zarr(f"{dataset_url}/rechunk/{shape}/zarr", chunks=None)["SIS"]


def run(bench: Bench) -> None:
    index, cache, truth = bench.indexed(sarah.LONG), bench.folder(), sarah.long_values(bench)
    cells = sarah.scattered(bench, sarah.LONG, bench.size(100, 5))
    y, x = cells[0]

    def pixel_seconds(view: xr.DataArray, y: int, x: int) -> float:
        seconds, pixel = timed(view[:, y, x].load)
        np.testing.assert_array_equal(pixel, sarah.masked(truth[y, x]))
        return seconds

    def cold_turn() -> tuple[float, float]:
        theirs = peers.open_kerchunk(peers.kerchunk_index(bench, sarah.LONG))["SIS"]
        kerchunk = 10 * timed(theirs[: len(theirs) // 10, y, x].load)[0]
        with bench.serve(*index) as server:
            return pixel_seconds(open_view(server.dataset(), "timeseries"), y, x), kerchunk

    cold, kerchunk = map(statistics.median, zip(*(cold_turn() for _ in range(bench.size(5, 1))), strict=True))
    bench.compare("`timeseries`: one pixel, cold", cold, "kerchunk", kerchunk, faster=10)

    def measure(shape: str) -> None:
        with bench.serve(*index, "--cache-dir", cache) as server:
            opening, view = timed(lambda: open_view(server.dataset(), shape))
            pixels = [pixel_seconds(view, *cell) for cell in cells]
            box_seconds, box = timed(view[:, 11:21, 23:33].load)
        np.testing.assert_array_equal(box[:, -1, -1], sarah.masked(truth[20, 32]))
        target = 100 if shape == "timeseries" else None
        bench.record(f"`{shape}`: open, with chunks of {'×'.join(map(str, view.encoding['chunks']))}", opening)
        bench.compare(f"`{shape}`: one pixel", statistics.median(pixels), "kerchunk", kerchunk, faster=target)
        bench.record(f"`{shape}`: a 10×10 box", box_seconds)
        bench.record(f"`{shape}`: {len(cells)} scattered pixels", sum(pixels))

    bench.zarrgate("warm", *index, "--cache-dir", cache)
    for shape in SHAPES:
        measure(shape)
