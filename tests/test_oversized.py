"""Input past each stated limit is refused by name, by a process whose memory is capped."""

import http.client
import json
import os
import zlib
from urllib.parse import urlsplit

import netCDF4
import numcodecs
import pytest

from support.archives import netcdf
from support.client import failure, refusal
from support.references import array_metadata, inline, write_blob, write_json, write_parquet
from support.server import fetch, run, serve

CAP = 400 << 20
GIB = 1 << 30


def array(shape, chunks, **fields):
    return lambda folder: write_json(folder / "d.json", array_metadata("v", shape, chunks, **fields))


def long_json(folder):
    (folder / "d.json").touch()
    os.truncate(folder / "d.json", 2 * GIB)
    return folder / "d.json"


def long_when_unpacked(folder):
    (folder / "d.json.zst").write_bytes(numcodecs.Zstd().encode(b" " * (GIB // 64)) * 80)
    return folder / "d.json.zst"


def parquet(length, record_size):
    return lambda folder: write_parquet(folder / "d.parq", array_metadata("v", [length], [1]), {}, record_size)


def many_chunks(folder):
    with netCDF4.Dataset(folder / "d.nc", "w") as file:
        file.createDimension("x", 1 << 26)
        file.createVariable("v", "i1", ("x",), chunksizes=(1,))[0] = 1
    return folder / "d.nc"


@pytest.mark.parametrize(
    "make, limit",
    [
        (array([1] * 33, [1] * 33), "limit of 32"),
        (array([1 << 31] * 2, [1, 1]), "limit of 1 EiB"),
        (array([GIB], [GIB], compressor={"id": "zlib"}), "limit of 1 GiB"),
        (array([1 << 27], [1], dims=["time"]), "limit of 67108864 steps"),
        (long_json, "limit of 1.0 GiB"),
        (long_when_unpacked, "limit of 1 GiB"),
        (parquet(4, 10**9), "from 1 to 10000000"),
        (parquet(10**9, 1), "limit of 1000000 reference files"),
        (many_chunks, "limit of 33554432"),
    ],
)
def test_files(tmp_path, make, limit):
    result = run("series", make(tmp_path), "--var", "v", check=False, memory_cap=CAP)
    assert result.returncode == 1 and limit in result.stderr


def test_a_pattern_of_too_many_files(tmp_path):
    pattern = tmp_path / "{time:%Y%m%d%H%M%S}.nc"
    result = run("inspect", pattern, "--start", "1000", "--end", "3000", check=False, memory_cap=CAP)
    assert result.returncode == 1 and "limit of 5000000 files" in result.stderr


def test_chunks_that_hold_more_than_they_declare(tmp_path):
    packer, blob = zlib.compressobj(1), write_blob(tmp_path / "blob")
    bomb = b"".join(packer.compress(bytes(1 << 24)) for _ in range(32)) + packer.flush()
    os.truncate(blob, 8 * GIB)
    references = {"v/0": inline(bomb), "v/1": [str(blob), 0, 8 * GIB]}
    index = write_json(tmp_path / "d.json", array_metadata("v", [8], [4], compressor={"id": "zlib"}) | references)
    with serve(index, "--allow", tmp_path, memory_cap=CAP) as server:
        assert "longer than its chunk" in failure(fetch(f"{server.dataset()}/zarr/v/c/0"))
        assert "far more than its 16 decoded" in failure(fetch(f"{server.dataset()}/zarr/v/c/1"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Two terabytes, of which none was ever written."""
    path = tmp_path_factory.mktemp("oversized") / "d.nc"
    axis = [at / 100 for at in range(2000)]
    with netcdf(path, range(130_000), lat=axis, lon=axis) as file:
        file.createVariable("v", "f4", ("time", "lat", "lon"), zlib=True, chunksizes=(100, 100, 100))
    with serve(path, memory_cap=CAP) as server:
        yield server.dataset()
        assert fetch(f"{server.url}/readyz").status == 200


@pytest.mark.parametrize(
    "path, limit",
    [
        ("rechunk/time=-1,lat=-1,lon=-1/zarr/zarr.json", "over the limit of 256.0 MiB"),
        ("series?bbox=0,0,9,9", "--max-decode"),
        ("series?lat=1&lon=1&resample=1s&end=2004", "limit of 10000000 empty values"),
        ("subset?bbox=0,0,2,2", "limit of 4.0 GiB"),
        ("map.png?width=100000", "1 to 4096"),
        ("edr/cube?bbox=0,0,9,9&datetime=2003-01-01", "limit of 100000 cells"),
        ("edr/cube?bbox=0,0,1,1", "the reply would hold"),
    ],
)
def test_queries(dataset, path, limit):
    assert limit in refusal(fetch(f"{dataset}/{path}"))


def geometry(kind, coordinates):
    return json.dumps({"type": kind, "coordinates": coordinates}, separators=(",", ":"))


@pytest.mark.parametrize(
    "body, limit",
    [
        (lambda: "lat,lon\n" + "1,1\n" * 4_000_000, "limit of 100000 points"),
        (lambda: "lat,lon\n" + "1,1\n" * 100_000, "the reply would hold"),
        (lambda: "name,lat,lon\n" + "x" * 16_000_000 + ",1,1\n", "limit of 1000 bytes"),
        (lambda: geometry("MultiPoint", [[1, 1]] * 100_001), "limit of 100000 points"),
        (lambda: geometry("MultiPoint", [[1, 1]] * 2_700_000), "limit of 100000 positions"),
        (lambda: geometry("Polygon", [[[1, 1]] * 100_001]), "limit of 100000 corners"),
        (lambda: '{"type":"Feature","geometry":' * 100_000 + "null" + "}" * 100_000, "16 levels"),
    ],
)
def test_bodies(dataset, body, limit):
    assert limit in refusal(fetch(f"{dataset}/series", body=body().encode()))


def test_a_long_body_is_refused_before_it_is_sent(dataset):
    url = urlsplit(dataset)
    connection = http.client.HTTPConnection(url.netloc, timeout=120)
    connection.request("POST", f"{url.path}/series", headers={"Content-Length": str(GIB)})
    reply = connection.getresponse()
    assert reply.status == 400 and b"limit of 16 MiB" in reply.read()
