"""A server that fails, stalls, lies or changes its files. The answer is right or a 5xx, and never a fill value."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from support.remote_cases import POINT_FLAGS, assert_series, assert_serves, field, series, web, write
from support.remote_proxy import Fault, Proxy
from support.server import Server, fetch, run, serve

__all__ = ["web"]

TIMES = pd.date_range("2020-01-01", periods=6)


@pytest.fixture
def rain(tmp_path: Path, web: Proxy) -> xr.Dataset:
    return write(field(TIMES), tmp_path / "www/rain.nc", chunks=(6, 24, 32))


@pytest.fixture
def server(web: Proxy, rain: xr.Dataset) -> Iterator[Server]:
    with serve(f"d={web.url}/rain.nc", "--stall-timeout", "1s") as running:
        web.forget()
        yield running


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(Fault(status=404), id="404 to GET alone"),
        pytest.param(Fault("rain.nc", status=404), id="404"),
        pytest.param(Fault("rain.nc", status=403), id="403"),
        pytest.param(Fault(status=200, body=b"<html>Log in</html>"), id="a page in place of data"),
        pytest.param(Fault(ignore_header="range"), id="Range ignored"),
        pytest.param(Fault(halfway="end"), id="short body"),
    ],
)
def test_a_failed_fetch_is_a_5xx_and_is_not_cached(web: Proxy, rain: xr.Dataset, server: Server, fault: Fault) -> None:
    web.faults.append(fault)
    for reply in (series(server), fetch(f"{server.dataset()}/zarr/rain/c/0/0/0")):
        assert reply.status >= 500
        assert "rain.nc" in reply.json()["error"]
        assert web.url not in reply.text
    web.faults.clear()
    assert_series(series(server).text, rain.rain)
    assert_serves(server, rain)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(Fault(times=2, status=500), id="500"),
        pytest.param(Fault(times=2, status=503), id="503"),
        pytest.param(Fault(times=2, status=408), id="408"),
        pytest.param(Fault(times=2, status=429), id="429"),
        pytest.param(Fault(times=2, halfway="close"), id="broken connection"),
        pytest.param(Fault(times=1, halfway="stall"), id="stall"),
    ],
)
def test_a_passing_fault_is_retried(web: Proxy, rain: xr.Dataset, server: Server, fault: Fault) -> None:
    web.faults.append(fault)
    assert_series(series(server).text, rain.rain)
    assert fault.times == 0


@pytest.mark.parametrize("fault", [Fault(status=503), Fault(halfway="stall")], ids=["503", "stall"])
def test_retries_come_to_an_end(web: Proxy, server: Server, fault: Fault) -> None:
    # Start-up may still be reading the axes, which would add to the count.
    assert fetch(server.dataset()).status == 200
    web.forget()
    web.faults.append(fault)
    assert series(server).status >= 500
    assert 2 <= len(web.gets()) <= 12


def test_a_slow_transfer_outlasts_the_stall_timeout(tmp_path: Path, web: Proxy) -> None:
    expected = write(field(TIMES, shape=(40, 4000)), tmp_path / "www/wide.nc", chunks=(6, 40, 4000))
    with serve(f"d={web.url}/wide.nc", "--stall-timeout", "1s") as server:
        web.forget()
        web.bytes_per_second = 1e6
        assert_serves(server, expected)
    assert web.body_bytes > 3e6
    assert len({request.headers["range"] for request in web.gets()}) == len(web.gets())


def test_every_read_sends_if_match(web: Proxy, server: Server) -> None:
    assert series(server).status == 200
    sent = {request.headers.get("if-match") for request in web.gets()}
    assert sent == {fetch(f"{web.url}/rain.nc", method="HEAD").headers["ETag"]}


@pytest.mark.parametrize(
    "quirk",
    [Fault("rain.nc", times=0), Fault("rain.nc", ignore_header="if-match"), Fault("rain.nc", hide_header="etag")],
    ids=["If-Match", "If-Match ignored", "no ETag"],
)
def test_a_file_replaced_by_other_data_is_a_5xx(tmp_path: Path, web: Proxy, rain: xr.Dataset, quirk: Fault) -> None:
    web.faults.append(quirk)
    run("index", f"{web.url}/rain.nc", "-o", tmp_path / "rain.parq")
    with serve(f"d={tmp_path}/rain.parq", "--allow", web.url) as server:
        write(field(TIMES + pd.Timedelta(days=100)), tmp_path / "www/rain.nc", chunks=(6, 24, 32))
        os.utime(tmp_path / "www/rain.nc", (1e9, 1e9))
        reply = series(server)
    assert reply.status >= 500
    assert "index" in reply.json()["error"]


def test_a_file_that_was_only_copied_is_served(tmp_path: Path, rain: xr.Dataset, server: Server) -> None:
    os.utime(tmp_path / "www/rain.nc", (1e9, 1e9))
    assert_series(series(server).text, rain.rain)


def test_a_failing_server_fails_the_index_and_is_not_taken_for_an_absent_file(
    tmp_path: Path, web: Proxy, rain: xr.Dataset
) -> None:
    write(field(TIMES), tmp_path / "www/2020.nc")
    web.faults.append(Fault("2021.nc", status=403))
    source = (f"{web.url}/{{time:%Y}}.nc", "--start", "2020", "--end", "2021")
    result = run("index", *source, "-o", tmp_path / "i.parq", check=False)
    assert result.returncode != 0
    assert "2021.nc" in result.stderr
    assert "403" in result.stderr
    assert not (tmp_path / "i.parq").exists()


def test_a_server_without_ranges_is_named_as_the_cause(web: Proxy, rain: xr.Dataset) -> None:
    web.faults.append(Fault(ignore_header="range"))
    assert "Range" in run("series", f"{web.url}/rain.nc", *POINT_FLAGS, check=False).stderr
