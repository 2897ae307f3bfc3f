"""Small archives to put on a server, the fixtures that serve them, and the comparisons that the remote tests share."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support.remote_nginx import NGINX, nginx
from support.remote_proxy import Proxy, proxy
from support.server import Reply, Server, fetch

LAT, LON = 42.0, 13.0
POINT = f"lat={LAT}&lon={LON}"
POINT_FLAGS = ("--var", "rain", "--lat", LAT, "--lon", LON)
STORE_DIMS = ("projection_y_coordinate", "projection_x_coordinate")
STORE_SHAPE = (10, 14)


def field(times: pd.DatetimeIndex, name: str = "rain", shape: tuple[int, int] = (24, 32)) -> xr.Dataset:
    """Noise that follows from the first time and the name, so that no two files hold the same values."""
    rng = np.random.default_rng([times[0].value, *name.encode()])
    coords = {
        "time": times,
        "lat": ("lat", 40.0 + np.arange(shape[0]), {"units": "degrees_north"}),
        "lon": ("lon", 10.0 + np.arange(shape[1]), {"units": "degrees_east"}),
    }
    return xr.Dataset({name: (("time", "lat", "lon"), rng.random((len(times), *shape), dtype="f4"))}, coords)


def write(dataset: xr.Dataset, path: Path, chunks: tuple[int, ...] = (1, 12, 16)) -> xr.Dataset:
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(path, encoding={name: {"zlib": True, "chunksizes": chunks} for name in dataset.data_vars})
    return dataset


def write_days(folder: Path, days: int = 3) -> xr.Dataset:
    """Writes `rain_20200101.nc` and so on, of six steps each, and gives what they hold."""
    files = [
        write(field(pd.date_range(day, periods=6, freq="4h")), folder / f"rain_{day:%Y%m%d}.nc")
        for day in pd.date_range("2020-01-01", periods=days)
    ]
    return xr.concat(files, "time")


def store_step(time: pd.Timestamp) -> xr.Dataset:
    """An hour as HRRR has it: float16 on projection coordinates, and no time."""
    gust = (30 * np.random.default_rng(time.value).random(STORE_SHAPE)).astype("f2")
    coords = {dim: 3000.0 * np.arange(size) for dim, size in zip(STORE_DIMS, STORE_SHAPE, strict=True)}
    return xr.Dataset({"GUST": (STORE_DIMS, gust, {"units": "m s-1"})}, coords)


def write_store(
    dataset: xr.Dataset, path: Path, zarr_format: Literal[2, 3] = 2, group: str | None = None, consolidated: bool = True
) -> None:
    encoding = {name: {"chunks": (5, 7)} for name in dataset.data_vars}
    dataset.to_zarr(path, mode="a", group=group, zarr_format=zarr_format, consolidated=consolidated, encoding=encoding)


def stacked(times: pd.DatetimeIndex) -> xr.Dataset:
    return xr.concat([store_step(time) for time in times], pd.Index(times, name="time"))


def assert_series(csv: str, expected: xr.DataArray) -> None:
    """`expected` is one pixel, or the grid from which the usual point is taken."""
    pixel = expected.sel(lat=LAT, lon=LON) if expected.ndim > 1 else expected
    table = pd.read_csv(io.StringIO(csv), parse_dates=["time"])
    np.testing.assert_array_equal(table["time"].to_numpy(), pixel["time"].values)
    np.testing.assert_array_equal(table[str(pixel.name)].to_numpy().astype(pixel.dtype), pixel.values)


def assert_serves(server: Server, expected: xr.Dataset, view: str = "zarr") -> None:
    served = xr.open_zarr(f"{server.dataset()}/{view}", chunks=None)
    for name, variable in expected.data_vars.items():
        xr.testing.assert_equal(served[name].load(), variable)


def series(server: Server, query: str = POINT) -> Reply:
    return fetch(f"{server.dataset()}/series?{query}")


@pytest.fixture
def web(tmp_path: Path) -> Iterator[Proxy]:
    """nginx on `tmp_path / "www"`, behind the proxy."""
    if NGINX is None:
        pytest.skip("needs nginx")
    (tmp_path / "www").mkdir()
    with nginx(tmp_path / "www") as url, proxy(url) as front:
        yield front
