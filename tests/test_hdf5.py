"""The corners of HDF5, as h5py writes and reads them."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest

from support.archives import field, hdf5, netcdf, put, put_hdf5, ramp
from support.client import open_array, read
from support.oracle import assert_view, expected
from support.server import fetch, serve

GRID = (9, 20)
VALUES = field(range(12), GRID)
TILED = {"chunks": (5, 4, 16)}
STORAGE = {
    "single_chunk": {"chunks": VALUES.shape, "compression": "gzip"},
    "fixed_array": TILED,
    "paged_fixed_array": {"chunks": (1, 1, 1)},
    "extensible_array": {"chunks": (1, 1, 2), "maxshape": (None, *GRID), "compression": "gzip"},
    "extensible_in_the_middle": {"chunks": (5, 2, 7), "maxshape": (12, None, 20)},
    "btree": {"chunks": (1, 1, 2), "maxshape": (None, None, 20), "compression": "gzip"},
    "big_endian": {"dtype": ">f8", "shuffle": True, "compression": "gzip", **TILED},
    "half": {"dtype": "f2", **TILED},
    "checksum_last": {"fletcher32": True, "shuffle": True, "compression": "gzip", **TILED},
    "lzf": {"compression": "lzf", **TILED},
    "szip": {"compression": "szip", **TILED},
    "szip_of_shorts": {"compression": "szip", "compression_opts": ("ec", 16), "dtype": "i2", **TILED},
    "zstd": {**hdf5plugin.Zstd(), **TILED},
    "blosc": {**hdf5plugin.Blosc("lz4"), **TILED},
    "lz4": {**hdf5plugin.LZ4(), **TILED},
    "bzip2": {**hdf5plugin.BZip2(), **TILED},
}
FILES = {"earliest": {"libver": "earliest"}, "latest": {"libver": "latest"}, "user_block": {"userblock_size": 1024}}


@pytest.fixture(scope="module", params=FILES)
def dataset(request, tmp_path_factory):
    # Otherwise h5py may load netCDF4's filters, which are built for another copy of HDF5.
    hdf5plugin.register(force=True)
    path = tmp_path_factory.mktemp("hdf5") / "d.nc"
    with hdf5(path, range(12), GRID, **FILES[request.param]) as file:
        for name, storage in STORAGE.items():
            put_hdf5(file, name, VALUES, **storage)
    with serve(path) as server:
        yield server.dataset()


@pytest.mark.parametrize("name", STORAGE)
def test_chunk_indexes_and_filters(dataset, name):
    want = VALUES.astype(STORAGE[name].get("dtype", "f4"))
    np.testing.assert_array_equal(read(dataset, name, "rechunk/time=7,lat=-1,lon=-1/zarr"), want)
    np.testing.assert_array_equal(open_array(f"{dataset}/zarr2", name)[-2:, -2:, -5:], want[-2:, -2:, -5:])


def test_groups_strings_and_enums(tmp_path):
    with netcdf(tmp_path / "d.nc", range(2)) as file:
        file.setncatts({"title": "Grüße", "numbers": [1, 2, 3], "ratio": np.float32(0.5)})
        put(file, "name", np.array(["Torino", "Zürich"], object), ("time",))
        sky = file.createEnumType("u1", "sky_type", {"clear": 0, "cloudy": 1})
        file.createVariable("sky", sky, ("time",))[:] = np.uint8([1, 0])
        put(file.createGroup("outer/inner"), "w", ramp((2, 5)), ("a", "b"), {"units": "m"})
    with serve(tmp_path / "d.nc") as server:
        for view in ["zarr2", "zarr"]:
            assert_view(f"{server.dataset()}/{view}", expected(tmp_path / "d.nc", "outer/inner"), "outer/inner")
            got = assert_view(f"{server.dataset()}/{view}", expected(tmp_path / "d.nc"))
            assert got.attrs == {"title": "Grüße", "numbers": [1, 2, 3], "ratio": 0.5}
            assert got["sky"].attrs["flag_meanings"] == "clear cloudy"


@pytest.mark.parametrize("with_plain", [True, False])
def test_what_zarr_cannot_express_is_named_and_the_rest_is_served(tmp_path, with_plain):
    with h5py.File(tmp_path / "d.nc", "w") as file:
        file["pairs"] = np.zeros(3, [("a", "i4"), ("b", "f8")])
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("scaled", data=np.arange(100), scaleoffset=0)
        if with_plain:
            file["plain"] = [1, 2]
    with serve(tmp_path / "d.nc") as server:
        about = fetch(server.dataset()).json()
        assert fetch(server.dataset() + "/zarr/zarr.json").status == 200
    assert list(about["variables"]) == ["plain"] * with_plain
    assert set(about["omitted"]) == {"pairs", "ragged", "scaled"}
    assert "compound" in about["omitted"]["pairs"] and "scale-offset" in about["omitted"]["scaled"]


def test_a_cycle_of_links_ends(tmp_path):
    with h5py.File(tmp_path / "d.nc", "w") as file:
        file["group/v"] = [1, 2]
        file["group/up"], file["group/soft"] = file["/"], h5py.SoftLink("/group")
    with serve(tmp_path / "d.nc") as server:
        assert list(read(server.dataset(), "group/v")) == [1, 2]


def test_a_variable_shorter_than_its_unlimited_dimension_is_padded_with_fill(tmp_path):
    with netcdf(tmp_path / "d.nc", range(5), unlimited=True) as file:
        file.createVariable("v", "f4", ("time", "lat", "lon"), fill_value=-1, chunksizes=(2, 3, 4))[:3] = field(
            range(3)
        )
    with serve(tmp_path / "d.nc") as server:
        assert_view(server.dataset() + "/zarr", expected(tmp_path / "d.nc"))


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_large_uncompressed_variable_is_split(tmp_path, format):
    want = ramp((7, 701, 1003), dtype="i4")
    with netCDF4.Dataset(tmp_path / "d.nc", "w", format=format) as file:
        put(file, "v", want, ("a", "b", "c"))
    with serve(tmp_path / "d.nc") as server:
        array = open_array(server.dataset() + "/zarr")
        assert 2**17 <= 4 * np.prod(array.chunks) <= 2**23
        np.testing.assert_array_equal(array[...], want)
