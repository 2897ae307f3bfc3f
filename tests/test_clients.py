"""Five Zarr clients read the same values, with no option and no warning."""

import json
import subprocess

import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr
from obstore.store import HTTPStore

from support.archives import DIMS, field, netcdf, periods, put
from support.server import ROOT, serve

SCRIPTS, INSTALLED = ROOT / "tests/clients", ROOT / "target/clients"
NAMES = ["packed", "plain", "big_endian", "checked", "sparse", "mixed", "unshuffled"]
V3 = ["zarr", "rechunk/time=-1,lat=4,lon=3/zarr", "rechunk/timeseries/zarr"]
V2 = [f"{view}2" for view in V3]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    for number, (path, steps) in enumerate(periods(folder, [4, 4, 3])):
        values, tiled = field(steps, (6, 7)), {"chunksizes": (2, 4, 4), "zlib": True}
        with netcdf(path, steps, (6, 7)) as file:
            packed = np.where(values % 7, values, -9).astype("i2")
            put(file, "packed", packed, attrs={"scale_factor": 0.25, "add_offset": 1.0}, fill_value=-9, **tiled)
            put(file, "plain", values - 1, attrs={"valid_max": np.float32("inf")})
            put(file, "big_endian", values.astype(">i4"), endian="big", **tiled)
            put(file, "checked", values.astype("f8") / 3, fletcher32=True, **tiled)
            put(file, "unshuffled", values, shuffle=False, fill_value=np.float32("nan"), **tiled)
            put(file, "mixed", values, chunksizes=(1, 1 + number, 7), zlib=number > 0)
            file.createVariable("sparse", "f4", DIMS, fill_value=-1.5, **tiled)[:2, :4, :4] = values[:2, :4, :4]
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    with serve(f"d={folder}") as server:
        yield server.dataset()


def from_files(folder, **options):
    return xr.concat([xr.load_dataset(path, **options) for path in sorted(folder.glob("*.nc"))], "time")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("view", V3 + V2)
@pytest.mark.parametrize("transport", ["fsspec", "obstore"])
def test_xarray_on_zarr_3(folder, dataset, view, transport):
    store = f"{dataset}/{view}"
    if transport == "obstore":
        store = zarr.storage.ObjectStore(HTTPStore.from_url(store, client_options={"allow_http": True}), read_only=True)
    xr.testing.assert_equal(xr.open_zarr(store).compute(), from_files(folder))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("view", ["zarr", "zarr2"])
def test_xarray_finds_the_variables_by_listing(folder, dataset, view):
    xr.testing.assert_equal(xr.open_zarr(f"{dataset}/{view}", consolidated=False, chunks=None), from_files(folder))


def output_of(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.skipif(not (INSTALLED / "zarr2/pins").exists(), reason="needs zarr 2.18: run tests/setup")
@pytest.mark.parametrize("view", V2[:2])
def test_xarray_on_zarr_2(folder, dataset, view):
    got = output_of([INSTALLED / "zarr2/bin/python", SCRIPTS / "read_with_zarr2.py", f"{dataset}/{view}", *NAMES])
    want = from_files(folder)
    for name in NAMES:
        np.testing.assert_array_equal(got[name], want[name], name)


@pytest.mark.parametrize("view", V3 + V2)
def test_tensorstore(folder, dataset, view):
    want = from_files(folder, decode_cf=False)
    for name in [*NAMES, *DIMS]:
        spec = {"driver": "zarr" if view in V2 else "zarr3", "kvstore": f"{dataset}/{view}/{name}/"}
        np.testing.assert_array_equal(tensorstore.open(spec, read=True).result().read().result(), want[name], name)


@pytest.mark.skipif(not (INSTALLED / "node/pins").exists(), reason="needs zarrita: install npm and run tests/setup")
@pytest.mark.parametrize("view", V3 + V2)
def test_zarrita(folder, dataset, view):
    command = ["node", "--input-type=module", "-", f"{dataset}/{view}", *NAMES, *DIMS]
    got = output_of(command, input=(SCRIPTS / "read_with_zarrita.mjs").read_text(), cwd=INSTALLED / "node")
    want = from_files(folder, decode_cf=False)
    for name in [*NAMES, *DIMS]:
        np.testing.assert_array_equal(got[name], want[name].values.ravel(), name)
