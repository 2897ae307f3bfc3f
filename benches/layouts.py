"""Index, first touch, warm and cached pixel of any of the archives, beside a loop over its files."""

from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from clients import arrow_column, body, curl, median_seconds
from harness import MB, MIB, Bench, folder_bytes, peak_rss, timed

MOST_PEER_FILES = 400


def read_pixel(path: Path, variable: str, y: int, x: int) -> NDArray[Any]:
    if path.is_dir():
        return np.atleast_1d(zarr.open_array(path / variable, mode="r", zarr_format=2)[y, x])
    with netCDF4.Dataset(path) as file:
        return np.asarray(np.ma.filled(file[variable][:, y, x].astype("f8"), np.nan))


def hrrr_grid(bench: Bench) -> Path:
    """HRRR keeps its latitudes and longitudes apart from its data."""
    y, x = np.indices(bench.spec("hrrr").shape)
    lat = xr.Variable(("y", "x"), 30 + 0.027 * y + 0.002 * x, {"units": "degrees_north"})
    lon = xr.Variable(("y", "x"), -110 + 0.034 * x - 0.003 * y, {"units": "degrees_east"})
    return bench.cached("hrrr-grid.nc", xr.Dataset({"latitude": lat, "longitude": lon}).to_netcdf)


def place(path: Path, y: int, x: int) -> str:
    with xr.open_dataset(path) as file:
        names = ("lat", "lon") if "lat" in file else ("latitude", "longitude")
        lat, lon = (axis.values[y, x] for axis in xr.broadcast(*(file[name] for name in names)))
    return f"lat={lat}&lon={lon}"


def measure(bench: Bench, kind: str, memory_mib: int | None = None) -> None:
    spec, folder, cache = bench.spec(kind), bench.archive(kind), bench.folder()
    y, x = spec.shape[0] // 3, spec.shape[1] // 3
    files, index = sorted(folder.iterdir()), bench.folder() / "d.parq"
    some = files[:MOST_PEER_FILES]
    seconds, pieces = timed(lambda: [read_pixel(path, spec.variable, y, x) for path in some])
    loop, expected = seconds * len(files) / len(some), np.concatenate(pieces)
    peer = "zarr loop" if kind == "hrrr" else "netCDF4 loop"

    grid = ("--grid", hrrr_grid(bench)) if kind == "hrrr" else ()
    memory = ("--memory", f"{memory_mib}MiB") if memory_mib else ()
    bench.record(f"`{kind}`: index", bench.zarrgate("index", bench.source(kind), *grid, *memory, "-o", index).seconds)
    source = (index, "--allow", bench.data, *memory)
    query = f"series?var={spec.variable}&{place(hrrr_grid(bench) if grid else files[0], y, x)}&format=arrow"

    def pixel(*flags: object) -> tuple[float, float, int]:
        with bench.serve(*source, *flags) as server:
            first, *later = curl([f"{server.dataset()}/{query}"] * 6)
            values = arrow_column(body(f"{server.dataset()}/{query}"), spec.variable)
            np.testing.assert_allclose(values[: len(expected)], expected, rtol=1e-6)
            return first.seconds, median_seconds(later), peak_rss(server.process.pid)

    cold, _, server_bytes = pixel()
    bench.compare(f"`{kind}`: pixel, cold", cold, peer, loop)
    warming = bench.zarrgate("warm", *source, "--cache-dir", cache)
    bench.record(f"`{kind}`: `warm`", warming.seconds)
    bench.compare(
        f"`{kind}`: tiles", folder_bytes(cache / "warm"), "the files", folder_bytes(folder), within=1, unit="B"
    )
    first, later, _ = pixel("--cache-dir", cache)
    bench.compare(f"`{kind}`: pixel, warmed, a new server's first request", first, peer, loop)
    bench.compare(f"`{kind}`: pixel, again", later, peer, loop)
    if memory_mib:
        for name, peak in (("the server", server_bytes), ("`warm`", warming.peak_bytes)):
            bench.record(f"`{kind}`: peak memory of {name}", peak, unit="B", at_most=memory_mib * MIB + 100 * MB)
