"""Stock kerchunk is run on every awkward case. What it gets right is served, and what it gets wrong is not."""

import contextlib

import pytest
import xarray as xr

from support.cases import CASES, cdf5_types
from support.oracle import DEFAULT_FILL, assert_dataset, decoded, expected
from support.references import open_with_fsspec, stock, stock_single, write_json
from support.server import fetch, serve


def written(dataset):
    """Without the variables that were only declared, which may be served as missing in any way."""
    floats = {name: found for name, found in dataset.variables.items() if found.dtype.kind == "f"}
    return dataset.drop_vars([name for name, found in floats.items() if (found == DEFAULT_FILL).all()])


def is_right(read, want):
    """`None` if reading fails."""
    try:
        got = decoded(read())
    except Exception:
        return None
    try:
        assert_dataset(got, want)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("write", [write for write in CASES if write is not cdf5_types])
def test_a_kerchunk_index_is_served_only_where_it_is_right(tmp_path, write):
    (folder := tmp_path / "files").mkdir()
    write(folder)
    first = min(folder.iterdir())
    static = [name for name, variable in expected(folder).variables.items() if "time" not in variable.dims]
    # Nothing is inlined, since an inline chunk does not say which file it could be compared with.
    indexes = {"first": (first, write_json(tmp_path / "first.json", stock_single(first, inline_bytes=0)))}
    # kerchunk refuses some of the cases itself.
    with contextlib.suppress(Exception):
        references = stock(folder, inline_bytes=0, identical_dims=static)
        indexes["all"] = (folder, write_json(tmp_path / "all.json", references))
    with serve(*(index for _, index in indexes.values()), ready=False) as server:
        server.wait_until_settled()
        for id, (source, index) in indexes.items():
            want, url = written(expected(source)), server.dataset(id)
            listed = fetch(url).json()
            # A grid mapping has no value to get right.
            for name in set(want.filter_by_attrs(grid_mapping_name=None)) & {*listed["variables"], *listed["omitted"]}:
                others = {"decode_cf": False, "drop_variables": [*{*listed["variables"]} - {name, *want[name].dims}]}
                one = want[[name]].reset_coords(drop=True)
                theirs = is_right(lambda: open_with_fsspec(index, **others), one)  # noqa: B023
                ours = is_right(lambda: xr.open_zarr(f"{url}/zarr2", chunks=None, **others), one)  # noqa: B023
                assert ours or not theirs, f"{name} of {id} is right, yet it is not served"
                assert ours is not False, f"{name} of {id} is served wrong"
