"""The server under strain: overload, heavy requests, clients that leave, SIGTERM, and nowhere to write."""

import http.client
import shutil
import socket
import zlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import h5py
import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr

from support.days import POINT, metric, series_values, served_point, stored, stored_point, write_day
from support.server import fetch, run, serve, wait_for

SIDE = 2048
FRAME_BYTES = 2 * SIDE * SIDE
HEAVY_STEPS = 4000
DECODED = "zarrgate_decoded_bytes_total"


def write_empty(path, shape, chunks):
    with netCDF4.Dataset(path, "w") as file:
        units = {"time": "hours since 2020-01-01", "lat": "degrees_north", "lon": "degrees_east"}
        for name, length in zip(units, shape, strict=True):
            file.createDimension(name, length)
            file.createVariable(name, "f8", (name,)).units = units[name]
            file[name][:] = np.arange(length) / (1 if name == "time" else 100)
        file.createVariable("v", "i2", tuple(units), zlib=True, shuffle=False, chunksizes=chunks, fill_value=-1)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A light dataset, and a heavy one whose every pixel takes 31 GiB of decoding."""
    folder = tmp_path_factory.mktemp("limits")
    write_day(folder / "light", 0)
    write_empty(folder / "heavy.nc", (HEAVY_STEPS, SIDE, SIDE), (1, SIDE, SIDE))
    frame = zlib.compress(np.full(SIDE * SIDE, 7, "<i2"))
    with h5py.File(folder / "heavy.nc", "r+") as file:
        for step in range(HEAVY_STEPS):
            file["v"].id.write_direct_chunk((step, 0, 0), frame)
    return folder


def both(sources):
    return f"d={sources / 'light'}", f"heavy={sources / 'heavy.nc'}"


def begin(server, path):
    """Sends a request, and returns once the server is at work on it."""
    before = metric(server, "zarrgate_requests_in_flight")
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=120)
    connection.request("GET", f"/datasets/heavy/{path}")
    wait_for(lambda: metric(server, "zarrgate_requests_in_flight") > before, "the request to start")
    return connection


def test_a_request_over_max_decode_is_refused_before_any_work(sources):
    with serve(*both(sources), "--max-decode", "1GiB") as server:
        reply = fetch(f"{server.dataset('heavy')}/{POINT}")
        assert reply.status == 400
        assert "zarrgate warm" in reply.json()["error"]
        assert metric(server, DECODED) < FRAME_BYTES
        assert series_values(f"{server.dataset('heavy')}/{POINT}&end=2020-01-01T01:00") == [7, 7]


def test_overload_gives_503_with_retry_after_and_then_passes(sources):
    with serve(*both(sources), "--max-requests", 1) as server:
        heavy = begin(server, POINT)
        reply = fetch(f"{server.dataset()}/{POINT}")
        assert reply.status == 503
        assert int(reply.headers["Retry-After"]) > 0
        assert [fetch(server.url + path).status for path in ["/healthz", "/readyz"]] == [200, 200]
        heavy.close()
        wait_for(lambda: fetch(f"{server.dataset()}/{POINT}").status == 200, "the overload to pass")


def test_a_wide_dask_client_never_meets_the_limit(tmp_path):
    for day in range(4):
        write_day(tmp_path / "days", day, shape=(32, 32), chunks=(1, 32, 32))
    with serve(f"d={tmp_path / 'days'}", "--memory", "64MiB") as server:
        data = xr.open_zarr(f"{server.dataset()}/rechunk/time=-1,lat=1,lon=1/zarr", chunks={"lat": 4, "lon": 4})
        np.testing.assert_array_equal(data["v"].compute(scheduler="threads", num_workers=64), stored(tmp_path / "days"))
        with ThreadPoolExecutor(256) as pool:
            urls = [f"{server.dataset()}/series?var=v&lat={cell // 32}&lon={cell % 32}" for cell in range(512)]
            assert {reply.status for reply in pool.map(fetch, urls)} == {200}


def test_heavy_requests_do_not_starve_a_light_one(sources):
    with serve(*both(sources)) as server:
        heavy = [begin(server, f"series?var=v&lat={lat}&lon=3") for lat in range(8)]
        assert served_point(server) == stored_point(sources / "light")
        assert metric(server, "zarrgate_requests_in_flight") >= len(heavy)


@pytest.mark.parametrize(
    "path",
    [
        POINT,
        "series?var=v&bbox=1,1,2,2&op=mean",
        "rechunk/time=-1,lat=4,lon=4/zarr/v/c/0/0/0",
        "reduce/op=mean/zarr/v/c/0/0",
        "subset?var=v&bbox=1,1,1.1,1.1",
    ],
)
def test_work_stops_when_its_client_leaves(sources, path):
    with serve(*both(sources)) as server:
        begin(server, path).close()
        wait_for(lambda: metric(server, "zarrgate_requests_in_flight") == 0, "the request to end")
        process = psutil.Process(server.process.pid)
        wait_for(lambda: process.cpu_percent(0.3) == 0, "the server to rest")
        assert metric(server, DECODED) < HEAVY_STEPS * FRAME_BYTES / 4


def test_sigterm_finishes_the_requests_in_flight(sources):
    with serve(*both(sources)) as server:
        address = urlsplit(server.url)
        with socket.create_connection((address.hostname, address.port)):
            connection = begin(server, f"{POINT}&end=2020-01-05")
            server.process.terminate()
            reply = connection.getresponse()
            assert (reply.status, reply.read().count(b",7")) == (200, 5 * 24)
            assert server.process.wait(120) == 0, "an idle connection does not hold the server up"


@pytest.fixture
def unwritable(tmp_path):
    """Nobody can make a folder under a file, not even root."""
    (tmp_path / "file").touch()
    return {name: str(tmp_path / "file/below") for name in ["ZARRGATE_CACHE_DIR", "TMPDIR", "XDG_CACHE_HOME"]}


def test_a_small_index_needs_no_writable_space(sources, unwritable):
    with serve(f"d={sources / 'light'}", env=unwritable) as server:
        assert served_point(server) == stored_point(sources / "light")


def test_a_large_index_with_no_writable_space_names_the_way_out(tmp_path, unwritable):
    folder, shape = tmp_path / "large", (2, 256, 256)
    folder.mkdir()
    write_empty(folder / "00.nc", shape, (1, 1, 1))
    with h5py.File(folder / "00.nc", "r+") as file:
        cell = zlib.compress(b"\7\0")
        for index in np.ndindex(shape):
            file["v"].id.write_direct_chunk(index, cell)
    for number in range(1, 26):
        with h5py.File(shutil.copy(folder / "00.nc", folder / f"{number:02}.nc"), "r+") as file:
            file["time"][:] += 2 * number
    result = run("serve", folder, "--bind", "127.0.0.1:0", env=unwritable, check=False)
    assert result.returncode != 0
    assert "zarrgate index" in result.stderr
