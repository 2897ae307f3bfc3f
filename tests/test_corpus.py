"""Real files from many producers. They are not part of the repository: name their folder in ZARRGATE_CORPUS."""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from support.oracle import assert_series, assert_served, assert_view, expected, expressible
from support.server import ROOT, fetch, run, serve

CORPUS = Path(os.environ.get("ZARRGATE_CORPUS", ROOT.parent / "shared/corpus"))
# Python takes milliseconds for each chunk, so a dataset with more is read in large ones only.
MOST_CHUNKS = 2000
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus: set ZARRGATE_CORPUS")


def entries(*patterns):
    found = sorted(path for pattern in patterns for path in CORPUS.glob(pattern))
    return pytest.mark.parametrize("path", found or [None], ids=lambda path: path and path.name)


def chunk_count(dataset_url):
    variables = fetch(dataset_url).json()["variables"].values()
    return sum(np.prod(np.ceil(np.divide(variable["shape"], variable["chunks"]))) for variable in variables)


@entries("single/*.nc", "series/*")
def test_real_files_are_served_as_xarray_reads_them(path):
    # netCDF-C crashes on that file.
    reader = {"engine": "h5netcdf", "phony_dims": "sort"} if path.name == "h5-compact.nc" else {"engine": "netcdf4"}
    with warnings.catch_warnings(action="ignore"), serve(f"d={path}") as server:
        want, view = expected(path, **reader), server.dataset() + "/zarr"
        if chunk_count(server.dataset()) <= MOST_CHUNKS:
            assert_served(server.dataset(), want)
        else:
            variables = fetch(server.dataset()).json()["variables"].values()
            shape = ",".join({f"{dim}=-1" for variable in variables for dim in variable["dims"]})
            view = f"{server.dataset()}/rechunk/{shape}/zarr"
            assert_view(view, want)
            assert_series(server.dataset(), want)
        for group in set(xr.open_groups(path, decode_times=False, **reader) if path.is_file() else []) - {"/"}:
            if expressible(want := expected(path, group, **reader)):
                assert_view(view, want, group)


@entries("refs/*.json", "refs/*.parq")
def test_a_real_index_loads_without_touching_its_remote_sources(path):
    with serve(f"d={path}") as server:
        about = fetch(server.dataset()).json()
        arrays = fetch(server.dataset() + "/zarr/zarr.json").json()["consolidated_metadata"]["metadata"]
    assert about["variables"] and set(about["variables"]) <= set(arrays)


@entries("refs/titiler-byte-ranges/reference.json")
def test_a_real_index_that_is_wrong_is_refused_with_its_cause(path):
    result = run("verify", path, check=False)
    assert result.returncode != 0
    assert "outside the shape" in result.stdout + result.stderr
