"""A Zarr store for each hour, stacked along the time in its path."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from support.remote_cases import (
    STORE_DIMS,
    STORE_SHAPE,
    assert_series,
    assert_serves,
    series,
    stacked,
    store_step,
    web,
    write_store,
)
from support.remote_proxy import Fault, Proxy
from support.server import fetch, run, serve

__all__ = ["web"]

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

TIMES = pd.date_range("2016-09-01T22", periods=4, freq="h")
HOURS = ("--start", TIMES[0].isoformat(), "--end", TIMES[-1].isoformat())
PATTERN = "{time:%Y%m%d_%H}z_anl.zarr"


def write_hours(folder: Path, zarr_format: Literal[2, 3] = 2, consolidated: bool = True) -> xr.Dataset:
    for time in TIMES:
        write_store(store_step(time), folder / PATTERN.format(time=time), zarr_format, consolidated=consolidated)
    return stacked(TIMES)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_on_disk(tmp_path: Path, zarr_format: Literal[2, 3]) -> None:
    expected = write_hours(tmp_path, zarr_format, consolidated=False)
    with serve(f"d={tmp_path}/{PATTERN}") as server:
        for view in ("zarr", "zarr2", "rechunk/time=-1/zarr"):
            assert_serves(server, expected, view)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_on_a_web_server(tmp_path: Path, web: Proxy, zarr_format: Literal[2, 3]) -> None:
    expected = write_hours(tmp_path / "www", zarr_format)
    with serve(f"d={web.url}/{PATTERN}", *HOURS) as server:
        assert_serves(server, expected)


def test_an_index_of_stores_is_served_and_updated(tmp_path: Path) -> None:
    expected, index = write_hours(tmp_path), tmp_path / "gust.parq"
    run("index", f"{tmp_path}/{PATTERN}", "--end", TIMES[1].isoformat(), "-o", index)
    with serve(f"d={index}") as server:
        assert_serves(server, expected.isel(time=[0, 1]))
    run("index", f"{tmp_path}/{PATTERN}", "-o", index, "--update")
    run("verify", index)
    with serve(f"d={index}") as server:
        assert_serves(server, expected)


def test_only_a_chunk_that_was_absent_at_indexing_is_fill(tmp_path: Path, web: Proxy) -> None:
    expected = write_hours(tmp_path / "www")
    (tmp_path / "www" / PATTERN.format(time=TIMES[1]) / "GUST/0.0").unlink()
    expected.GUST[1, :5, :7] = np.nan
    with serve(f"d={web.url}/{PATTERN}", *HOURS) as server:
        web.faults.append(Fault(PATTERN.format(time=TIMES[2]) + "/GUST/1.1", status=404))
        assert fetch(f"{server.dataset()}/rechunk/time=-1/zarr/GUST/c/0/1/1").status >= 500
        web.faults.clear()
        assert_serves(server, expected)


def test_a_web_store_without_consolidated_metadata_is_refused(tmp_path: Path, web: Proxy) -> None:
    write_hours(tmp_path / "www", consolidated=False)
    assert "consolidate" in run("inspect", f"{web.url}/{PATTERN}", *HOURS, check=False).stderr


def test_a_sharded_array_is_refused_by_name(tmp_path: Path) -> None:
    encoding = {"GUST": {"chunks": (5, 7), "shards": STORE_SHAPE}}
    store_step(TIMES[0]).to_zarr(tmp_path / PATTERN.format(time=TIMES[0]), zarr_format=3, encoding=encoding)
    result = run("inspect", f"{tmp_path}/{PATTERN}", check=False)
    assert any("GUST" in line and "shard" in line for line in (result.stdout + result.stderr).splitlines())


def write_hrrr(folder: Path) -> xr.Dataset:
    """HRRR's own layout. Gives the grid, which is a store apart with other names for the dimensions."""
    for time in TIMES:
        store, step = folder / f"sfc/{time:%Y%m%d}" / PATTERN.format(time=time), store_step(time)
        beside = {"time": ((), time.value / 3.6e12, {"units": "hours since 1970-01-01"}), "forecast_period": ((), 0.0)}
        write_store(xr.Dataset(coords={**step.coords, **beside}), store, group="surface/GUST")
        write_store(step.drop_vars(STORE_DIMS), store, group="surface/GUST/surface")
        other = step.rename(GUST="TMP") + 1
        write_store(xr.Dataset(coords=step.coords), store, group="2m_above_ground/TMP")
        write_store(other.drop_vars(STORE_DIMS), store, group="2m_above_ground/TMP/2m_above_ground")
    y, x = np.indices(STORE_SHAPE)
    latitude, longitude = 38 + 0.027 * y + 0.003 * x, -100 + 0.034 * x - 0.004 * y
    grid = xr.Dataset({"latitude": (("y", "x"), latitude), "longitude": (("y", "x"), longitude)})
    write_store(grid, folder / "grid/HRRR_chunk_index.zarr")
    return grid


@pytest.mark.parametrize(("place", "inside"), [("disk", ""), ("disk", "/surface/GUST"), ("web", "")])
def test_hrrr_with_a_separate_grid(tmp_path: Path, web: Proxy, place: str, inside: str) -> None:
    cell = write_hrrr(tmp_path / "www").isel(y=6, x=9)
    root = web.url if place == "web" else tmp_path / "www"
    source = f"{root}/sfc/{{time:%Y%m%d}}/{PATTERN}{inside}"
    grid = f"{root}/grid/HRRR_chunk_index.zarr"
    run("index", source, *HOURS, "--var", "GUST", "--grid", grid, "-o", tmp_path / "hrrr.parq")
    with serve(f"d={tmp_path}/hrrr.parq", "--allow", root) as server:
        reply = series(server, f"var=GUST&lat={cell.latitude.item() + 0.002}&lon={cell.longitude.item()}")
        assert_series(reply.text, stacked(TIMES).GUST[:, 6, 9])
        served = xr.open_zarr(f"{server.dataset()}/zarr").GUST.load()
    xr.testing.assert_equal(served.reset_coords(drop=True), stacked(TIMES).GUST)
    assert served.latitude[6, 9] == cell.latitude
    assert not any("TMP" in request.target for request in web.requests)


def test_a_grid_of_another_shape_is_refused(tmp_path: Path) -> None:
    write_hours(tmp_path)
    wrong = np.zeros((11, 14))
    write_store(xr.Dataset({"latitude": (("y", "x"), wrong), "longitude": (("y", "x"), wrong)}), tmp_path / "grid.zarr")
    result = run(
        "index", f"{tmp_path}/{PATTERN}", "--grid", tmp_path / "grid.zarr", "-o", tmp_path / "i.parq", check=False
    )
    assert result.returncode != 0
    assert "grid" in result.stderr
