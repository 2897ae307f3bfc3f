"""Real files from many producers. They are not part of the repository: name their folder in ZARRGATE_CORPUS."""

import os
import warnings
from pathlib import Path

import pytest
import xarray as xr

from support.oracle import assert_served, assert_view, expected, expressible
from support.server import ROOT, fetch, run, serve

CORPUS = Path(os.environ.get("ZARRGATE_CORPUS", ROOT.parent / "shared/corpus"))
pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs the corpus: set ZARRGATE_CORPUS")


def entries(*patterns):
    found = sorted(path for pattern in patterns for path in CORPUS.glob(pattern))
    return pytest.mark.parametrize("path", found or [None], ids=lambda path: path and path.name)


@entries("single/*.nc", "series/*")
def test_real_files_are_served_as_xarray_reads_them(path):
    # netCDF-C crashes on that file.
    reader = {"engine": "h5netcdf", "phony_dims": "sort"} if path.name == "h5-compact.nc" else {"engine": "netcdf4"}
    with warnings.catch_warnings(action="ignore"), serve(f"d={path}") as server:
        assert_served(server.dataset(), expected(path, **reader))
        for group in set(xr.open_groups(path, decode_times=False, **reader) if path.is_file() else []) - {"/"}:
            if expressible(want := expected(path, group, **reader)):
                assert_view(server.dataset() + "/zarr", want, group)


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
