"""Any chunk shape on request, and a refusal with a way out when it costs too much."""

import re

import numpy as np
import pytest

from support.archives import at, field, netcdf, periods, put, write_regular
from support.client import ask, open_array, refusal, series
from support.references import array_metadata, write_json
from support.server import fetch, run, serve

WANT = field(range(23), (9, 11))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Its dimensions are not called time, lat and lon."""
    folder = tmp_path_factory.mktemp("rechunk")
    for path, steps in periods(folder, [9, 9, 5]):
        with netcdf(path, steps, (9, 11), dim="day") as file:
            put(file, "v", field(steps, (9, 11)), ("day", "lat", "lon"), chunksizes=(3, 4, 5), zlib=True)
            file["lat"].bounds = "lat_bnds"
            put(file, "lat_bnds", file["lat"][:][:, None] + [-0.25, 0.25], ("lat", "bnds"))
    with serve(f"d={folder}") as server:
        yield server.dataset()


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ("day=-1,lat=4,lon=4", (23, 4, 4)),
        ("time=-1", (23, 4, 5)),
        ("lon=1", (3, 4, 1)),
        ("time=1,lat=-1,lon=-1", (1, 9, 11)),
        ("time%3D7%2Clat%3D2", (7, 2, 5)),
        ("lon=5,time=3", (3, 4, 5)),
    ],
)
@pytest.mark.parametrize("version", ["zarr", "zarr2"])
def test_a_shape_is_served_as_asked(dataset, shape, chunks, version):
    array = open_array(f"{dataset}/rechunk/{shape}/{version}")
    assert array.chunks == chunks
    np.testing.assert_array_equal(array[...], WANT)


@pytest.mark.parametrize("seed", range(5))
def test_random_shapes_keep_every_value(dataset, seed):
    time, lat, lon = np.random.default_rng(seed).integers(2, [30, 12, 14])
    np.testing.assert_array_equal(open_array(f"{dataset}/rechunk/time={time},lat={lat},lon={lon}/zarr")[...], WANT)


def test_the_timeseries_shape_holds_all_of_a_short_time_axis(dataset):
    array = open_array(f"{dataset}/rechunk/timeseries/zarr")
    assert array.chunks[0] >= 23
    np.testing.assert_array_equal(array[...], WANT)


@pytest.mark.parametrize("view", ["zarr", "rechunk/time=2,lat=2/zarr2"])
def test_a_coordinate_and_its_bounds_are_one_chunk(dataset, view):
    for name in ["day", "lat", "lat_bnds"]:
        array = open_array(f"{dataset}/{view}", name)
        assert array.chunks == array.shape


@pytest.mark.parametrize("shape", ["time=0", "time=-2", "time=x", "time", "time=1,time=2", "time=1,day=2", "lat=1e30"])
def test_a_malformed_shape_is_400(dataset, shape):
    assert refusal(fetch(f"{dataset}/rechunk/{shape}/zarr/zarr.json"))


def test_an_unknown_dimension_lists_the_real_ones(dataset):
    message = refusal(fetch(f"{dataset}/rechunk/height=3/zarr/zarr.json"))
    assert all(word in message for word in ["height", "day", "lat", "lon"])


def test_chunks_that_are_too_large_are_refused_with_a_shape_that_works(tmp_path):
    index = array_metadata("v", [100_000, 2600, 2600], [1, 2600, 2600], "<i2", ["time", "lat", "lon"], fill_value=-1)
    with serve(write_json(tmp_path / "d.json", index)) as server:
        for document in ["zarr2/.zmetadata", "zarr/v/zarr.json", "zarr/v/c/0/0/0", "zarr/zarr.json"]:
            message = refusal(fetch(f"{server.dataset()}/rechunk/time=-1/{document}"))
        suggested = re.findall(r"\w+=-?\d+(?:,\w+=-?\d+)+", message)[-1]
        assert fetch(f"{server.dataset()}/rechunk/{suggested}/zarr/zarr.json").status == 200


def test_a_request_over_the_decode_limit_is_refused_until_it_is_warmed(tmp_path):
    want = write_regular(tmp_path / "files", files=4, steps=50, grid=(16, 16), chunksizes=(50, 16, 16))
    arguments = [f"d={tmp_path}/files", "--cache-dir", tmp_path / "cache"]
    with serve(*arguments, "--max-decode", "100KiB") as server:
        chunk = server.dataset() + "/rechunk/time=-1,lat=1,lon=1/zarr/v/c/0/0/0"
        for reply in [ask(server.dataset(), **at(3, 3)), fetch(chunk)]:
            message = refusal(reply)
            assert "zarrgate warm" in message and "KiB" in message and str(tmp_path) not in message
        np.testing.assert_array_equal(series(server.dataset(), end="2003-01", **at(3, 3)).values(), want[:31, 3, 3])
        run("warm", *arguments)
        np.testing.assert_array_equal(series(server.dataset(), **at(3, 3)).values(), want[:, 3, 3])
        assert fetch(chunk).status == 200
