"""Sources that put the time or the variable in the path, on disk and on a web server."""

from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from support.remote_cases import POINT_FLAGS, assert_series, assert_serves, field, web, write
from support.remote_proxy import Proxy
from support.server import run, serve

__all__ = ["web"]


@pytest.fixture(params=["disk", "web"])
def root(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """Where `tmp_path / "www"` is read from."""
    return request.getfixturevalue("web").url if request.param == "web" else str(tmp_path / "www")


def write_steps(tmp_path: Path, name: str, times: pd.DatetimeIndex, variable: str = "rain") -> xr.Dataset:
    """A file for each time, named by the strftime format `name`."""
    files = [write(field(pd.DatetimeIndex([time]), variable), tmp_path / "www" / time.strftime(name)) for time in times]
    return xr.concat(files, "time")


@pytest.mark.parametrize(
    ("pattern", "name", "frequency"),
    [
        ("bi_{time:%Y}.nc", "bi_%Y.nc", "YS"),
        ("{time:%Y}/{time:%Y-%m}.nc", "%Y/%Y-%m.nc", "MS"),
        ("{time:%Y/%j}.nc", "%Y/%j.nc", "D"),
        ("{time:%Y%m%d}/{time:%Y%m%d_%H}z.nc", "%Y%m%d/%Y%m%d_%Hz.nc", "h"),
    ],
)
def test_the_step_follows_from_the_pattern(tmp_path: Path, root: str, pattern: str, name: str, frequency: str) -> None:
    times = pd.date_range("2019-12-31T22" if frequency == "h" else "2019-12-30", periods=5, freq=frequency)
    expected = write_steps(tmp_path, name, times).isel(time=slice(1, 4))
    span = ("--start", times[1].isoformat(), "--end", times[3].isoformat())
    assert_series(run("series", f"{root}/{pattern}", *span, *POINT_FLAGS).stdout, expected.rain)


def test_step_skips_files(tmp_path: Path, root: str) -> None:
    expected = write_steps(tmp_path, "%Y%m%d%H.nc", pd.date_range("2020-01-01", periods=8, freq="3h"))
    source = (f"{root}/{{time:%Y%m%d%H}}.nc", "--start", "2020-01-01", "--end", "2020-01-01", "--step", "6h")
    assert_series(run("series", *source, *POINT_FLAGS).stdout, expected.rain[::2])


def test_a_start_inside_a_file_keeps_that_file(tmp_path: Path, root: str) -> None:
    years = [pd.date_range(f"{year}-01-01", periods=12, freq="MS") for year in (2019, 2020)]
    expected = xr.concat([write(field(year), tmp_path / f"www/{year[0].year}.nc") for year in years], "time")
    result = run("series", f"{root}/{{time:%Y}}.nc", "--start", "2019-07", "--end", "2020-02", *POINT_FLAGS)
    assert_series(result.stdout, expected.rain.sel(time=slice("2019-07", "2020-02")))


def test_absent_files_are_listed(tmp_path: Path, root: str) -> None:
    expected = write_steps(tmp_path, "bi_%Y.nc", pd.DatetimeIndex(["2018", "2021"]))
    result = run("series", f"{root}/bi_{{time:%Y}}.nc", "--start", "2018", "--end", "2021", *POINT_FLAGS)
    assert_series(result.stdout, expected.rain)
    assert "bi_2019.nc" in result.stderr
    assert "bi_2020.nc" in result.stderr


def test_var_stands_for_each_variable(tmp_path: Path, root: str) -> None:
    times = pd.DatetimeIndex(["2019", "2020"])
    expected = [write_steps(tmp_path, f"{name}/{name}_%Y.nc", times, name) for name in ("rain", "snow", "wind")]
    source = f"d={root}/{{var}}/{{var}}_{{time:%Y}}.nc"
    with serve(source, "--var", "rain,wind", "--start", "2019", "--end", "2020") as server:
        assert_serves(server, xr.merge(expected[::2]))
        assert "snow" not in xr.open_zarr(f"{server.dataset()}/zarr")


def test_months_and_hours_limit_what_is_asked_for(tmp_path: Path, web: Proxy) -> None:
    times = pd.date_range("2020-01-31", "2020-02-01T18", freq="6h")
    expected = write_steps(tmp_path, "%Y%m%d%H.nc", times)
    source = (f"{web.url}/{{time:%Y%m%d%H}}.nc", "--start", "2020-01-31", "--end", "2020-02-01")
    result = run("series", *source, "--months", "2", "--hours", "0,12", *POINT_FLAGS)
    assert_series(result.stdout, expected.rain.sel(time=["2020-02-01T00", "2020-02-01T12"]))
    assert {request.target for request in web.requests} == {"/2020020100.nc", "/2020020112.nc"}


def test_a_pattern_on_disk_needs_no_range(tmp_path: Path) -> None:
    expected = write_steps(tmp_path, "%Y/bi_%Y%m.nc", pd.date_range("2019-11", periods=4, freq="MS"))
    assert_series(run("series", f"{tmp_path}/www/{{time:%Y}}/bi_{{time:%Y%m}}.nc", *POINT_FLAGS).stdout, expected.rain)


@pytest.mark.parametrize(
    ("pattern", "flags", "remedy"),
    [
        ("{time:%Y}.nc", (), "--start"),
        ("{var}_{time:%Y}.nc", ("--start", "2020", "--end", "2020"), "--var"),
        ("{time:%Q}.nc", ("--start", "2020", "--end", "2020"), "%Y, %y, %m"),
        ("{time:%Y}.nc", ("--start", "2021", "--end", "2020"), "start"),
        ("{time:%Y}.nc", ("--start", "2020", "--end", "2021", "--step", "0h"), "not a period"),
        ("{time:%Y%m%d%H%M%S}.nc", ("--start", "1000", "--end", "9000"), "--step"),
    ],
)
def test_a_bad_pattern_is_refused_before_any_request(
    web: Proxy, pattern: str, flags: tuple[str, ...], remedy: str
) -> None:
    result = run("inspect", f"{web.url}/{pattern}", *flags, check=False)
    assert result.returncode != 0
    assert remedy in result.stderr
    assert web.requests == []
