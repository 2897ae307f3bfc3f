"""Series long enough to be streamed in many pieces, from tiles of several spans."""

import gzip
import io
import socket
import time
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from support.archives import at, netcdf, put
from support.client import ask, read
from support.days import metric
from support.server import fetch, serve

STEPS, GRID = 70_000, (2, 3)
CELLS = [(1, 2), (0, 0), (1, 1)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("long") / "d.nc", np.random.default_rng(0)
    sun = np.clip(np.sin(np.arange(STEPS) / 24 * 2 * np.pi), 0, None)[:, None, None]
    values = (sun * rng.integers(0, 30_000, (STEPS, *GRID))).astype("i2")
    values[rng.random(values.shape) < 0.01] = -1
    storage = {"zlib": True, "chunksizes": (5000, *GRID)}
    with netcdf(path, range(STEPS), GRID, units="hours since 2003-01-01") as file:
        put(file, "v", values, attrs={"scale_factor": 0.01, "add_offset": -3.0}, fill_value=-1, **storage)
        put(file, "w", values / np.float32(7), **storage)
        put(file, "last", values.transpose(1, 2, 0), ("lat", "lon", "time"), zlib=True, chunksizes=(*GRID, 5000))
    return path


@pytest.fixture(scope="module")
def dataset(path):
    with serve(path) as server:
        yield server.dataset()


def frame_of(body, format):
    if format == "arrow":
        return pa.ipc.open_stream(body).read_pandas()
    if format == "parquet":
        return pd.read_parquet(io.BytesIO(body))
    if format == "csv":
        return pd.read_csv(io.BytesIO(body), float_precision="round_trip")
    document = pd.read_json(io.BytesIO(body), typ="series", precise_float=True, convert_dates=False)
    return pd.DataFrame({name: document[name] for name in ["point", "time"] if name in document} | document["values"])


def assert_rows(frame, want):
    np.testing.assert_array_equal(pd.to_datetime(frame.time), np.concatenate([each.time for each in want]))
    for name in ["v", "w"]:
        values = np.concatenate([each[name] for each in want])
        np.testing.assert_array_equal(frame[name].to_numpy(values.dtype), values)


@pytest.mark.parametrize("format", ["csv", "json", "arrow", "parquet"])
@pytest.mark.parametrize("start, end", [(None, None), ("2004-03-05", "2009"), ("2005-01-01", "2005-01-02")])
@pytest.mark.parametrize("cells", [CELLS[:1], CELLS])
def test_every_format_holds_every_row(dataset, path, format, start, end, cells):
    query = {axis: [at(*cell)[axis] for cell in cells] for axis in ["lat", "lon"]}
    reply = ask(dataset, var="v,w", format=format, **query, **({"start": start, "end": end} if start else {}))
    frame, file = frame_of(reply.body, format), xr.load_dataset(path).sel(time=slice(start, end))
    assert_rows(frame, [file.isel(lat=y, lon=x) for y, x in cells])
    if len(cells) > 1:
        np.testing.assert_array_equal(frame.point.astype(int), np.repeat(range(len(cells)), file.time.size))


def test_compression_changes_no_byte(dataset):
    for format in ["csv", "json"]:
        packed = ask(dataset, {"Accept-Encoding": "gzip"}, format=format, **at(0, 1))
        assert gzip.decompress(packed.body) == ask(dataset, format=format, **at(0, 1)).body


@pytest.mark.parametrize("format", ["arrow", "json"])
def test_a_client_with_a_tiny_window_gets_the_same_bytes(dataset, format):
    url, query = urlsplit(dataset), f"series?var=v,w&lat=40,40.5,40,40.5&lon=10,10,11,11&format={format}"
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
        client.connect((url.hostname, url.port))
        client.sendall(f"GET {url.path}/{query} HTTP/1.0\r\n\r\n".encode())
        # The server must fill its buffer, and go on from the middle of a piece.
        client.recv(1, socket.MSG_PEEK)
        time.sleep(0.2)
        body = client.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert body == fetch(f"{dataset}/{query}").body


@pytest.mark.parametrize("name", ["v", "last"])
def test_a_choice_of_hours_decodes_each_chunk_once_and_keeps_long_chunks(path, name):
    file = xr.load_dataset(path, mask_and_scale=False)[name]
    want = file.sel(time=file.time.dt.hour.isin([0, 3, 7, 8]))
    with serve(path, "--hours", "0,3,7,8", "--cache-size", 0) as server:
        chunks = fetch(server.dataset()).json()["variables"][name]["chunks"]
        assert chunks[want.dims.index("time")] == 5000
        np.testing.assert_array_equal(read(server.dataset(), name), want)
        assert metric(server, "zarrgate_decoded_bytes_total") < 1.5 * file.nbytes
    with serve(path) as server:
        subset = fetch(f"{server.dataset()}/subset?var={name}&hours=0,3,7,8").body
        got = xr.load_dataset(io.BytesIO(subset), engine="h5netcdf", mask_and_scale=False)[name]
        np.testing.assert_array_equal(got, want)
