"""Every form of kerchunk index that other tools write is read, or refused with its cause."""

import gzip
import json
import shutil
import warnings

import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr

from support.archives import cut, field, netcdf, periods, put, write_regular
from support.client import failure, read
from support.oracle import assert_served, assert_view, expected
from support.references import (
    array_metadata,
    inline,
    stock,
    stock_single,
    write_blob,
    write_json,
    write_parquet,
    write_stock_parquet,
)
from support.server import fetch, run, serve


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Three files, each with chunks that were never written."""
    folder = tmp_path_factory.mktemp("archive")
    for path, steps in periods(folder, [4, 4, 4]):
        with netcdf(path, steps, (6, 8)) as file:
            packing = {"scale_factor": 0.5, "add_offset": 3.0}
            put(file, "v", field(steps, (6, 8), "i2"), attrs=packing, chunksizes=(2, 4, 4), zlib=True, fill_value=-9)
            sparse = file.createVariable("sparse", "f4", ("time", "lat", "lon"), chunksizes=(2, 6, 4), fill_value=-1)
            sparse[:2, :, 4:] = field(steps, (6, 8))[:2, :, 4:]
    return folder


def virtual(folder):
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr import open_virtual_dataset
    from virtualizarr.parsers import HDFParser

    options = {"parser": HDFParser(), "registry": ObjectStoreRegistry({"file://": LocalStore()})}
    parts = [open_virtual_dataset(path.as_uri(), **options) for path in sorted(folder.glob("*.nc"))]
    return xr.concat(parts, "time", coords="minimal", compat="override", data_vars="minimal").vz


def with_templates(references, folder):
    text = json.dumps(references["refs"]).replace(str(folder), "{{root}}")
    return {"version": 1, "templates": {"root": str(folder)}, "refs": json.loads(text)}


def compressed(path, references, compress):
    path.write_bytes(compress(json.dumps(references).encode()))


FORMS = {
    "v1.json": lambda out, folder: write_json(out, stock(folder)),
    "v0.json": lambda out, folder: write_json(out, stock(folder)["refs"]),
    "templates.json": lambda out, folder: write_json(out, with_templates(stock(folder), folder)),
    "gzip.json.gz": lambda out, folder: compressed(out, stock(folder), gzip.compress),
    "zstd.json.zst": lambda out, folder: compressed(out, stock(folder), numcodecs.Zstd().encode),
    "fastparquet.parq": lambda out, folder: write_stock_parquet(out, stock(folder)),
    "padded.parquet": lambda out, folder: write_stock_parquet(out, stock(folder), record_size=10_000),
    "pyarrow.parq": lambda out, folder: write_stock_parquet(out, stock(folder), engine="pyarrow"),
    "folder-with-any-name": lambda out, folder: write_stock_parquet(out, stock(folder), record_size=1),
    "virtualizarr.json": lambda out, folder: virtual(folder).to_kerchunk(str(out), format="json"),
    "virtualizarr.parq": lambda out, folder: virtual(folder).to_kerchunk(str(out), format="parquet", record_size=7),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_index_from_stock_tools_is_served(archive, tmp_path, name):
    with warnings.catch_warnings(action="ignore"):
        FORMS[name](tmp_path / name, archive)
    with serve(f"d={tmp_path / name}", "--allow", archive) as server:
        assert_served(server.dataset(), expected(archive))


@pytest.mark.parametrize("write", [write_json, write_stock_parquet])
def test_groups_scalars_and_strings(tmp_path, write):
    path = tmp_path / "groups.nc"
    with netcdf(path, range(2)) as file:
        put(file, "height", 2.5, ())
        put(file, "name", np.array(["Torino", "Zürich"], object), ("time",))
        put(file.createGroup("outer/inner"), "w", field(range(5)), ("a", "b", "c"), zlib=True, chunksizes=(2, 2, 2))
    index = write(tmp_path / ("i.json" if write is write_json else "i.parq"), stock_single(path))
    with serve(f"d={index}") as server:
        for view in ["zarr", "zarr2"]:
            for group in ["/", "outer/inner"]:
                assert_view(f"{server.dataset()}/{view}", expected(path, group), group)


ROWS = {"path": ["blob"] * 4, "offset": [48, 32, 16, 0], "size": [16] * 4}
REVERSED = np.arange(16).reshape(4, 4)[::-1].ravel()
DELTAS = {"offset": "DELTA_BINARY_PACKED", "size": "DELTA_BINARY_PACKED", "path": "DELTA_BYTE_ARRAY"}
PARQUET_DIALECTS = {
    "no raw column": (ROWS, {}),
    "raw of null type": (ROWS | {"raw": pa.nulls(4)}, {}),
    "columns reordered and added": ({"extra": [1.5] * 4, **dict(reversed(ROWS.items()))}, {}),
    "other integer widths": (ROWS | {"offset": pa.array([48, 32, 16, 0], "uint64"), "size": np.int32([16] * 4)}, {}),
    "large strings": (ROWS | {"path": pa.array(["blob"] * 4, pa.large_string())}, {}),
    "dictionary paths": (ROWS | {"path": pa.array(["blob"] * 4).dictionary_encode()}, {}),
    "several row groups": (ROWS, {"row_group_size": 3}),
    "v2 pages with deltas": (ROWS, {"data_page_version": "2.0", "use_dictionary": False, "column_encoding": DELTAS}),
    **{codec: (ROWS, {"compression": codec}) for codec in ["zstd", "gzip", "none"]},
}


@pytest.mark.parametrize("dialect", PARQUET_DIALECTS)
def test_parquet_dialects(tmp_path, dialect):
    columns, writer = PARQUET_DIALECTS[dialect]
    write_blob(tmp_path / "blob")
    index = write_parquet(tmp_path / "d.parq", array_metadata("v", [16], [4]), {"v/refs.0.parq": columns}, **writer)
    with serve(index, "--allow", tmp_path) as server:
        np.testing.assert_array_equal(read(server.dataset()), REVERSED)


def test_every_meaning_of_a_parquet_row(tmp_path):
    write_blob(tmp_path / "blob")
    write_blob(tmp_path / "whole", count=2)
    tables = {
        "v/refs.0.parq": {
            "path": ["blob", None, "whole", f"file://{tmp_path}/blob"],
            "offset": [8, 0, 0, 16],
            "size": [8, 0, 0, 8],
            "raw": [np.int32([70, 71]).tobytes(), None, None, None],
        },
        # refs.1.parq is absent, so its four chunks are missing.
        "v/refs.2.parq": {"path": pa.nulls(1), "offset": [0], "size": [0], "raw": [inline(np.int32([8, 9])).encode()]},
    }
    index = write_parquet(tmp_path / "d.parq", array_metadata("v", [18], [2], fill_value=-1), tables)
    with serve(index, "--allow", tmp_path) as server:
        for view in ["zarr", "zarr2", "rechunk/v_0=5/zarr"]:
            assert list(read(server.dataset(), view=view)) == [70, 71, -1, -1, 0, 1, 4, 5, *[-1] * 8, 8, 9]


def test_every_meaning_of_a_json_value(tmp_path):
    write_blob(tmp_path / "blob")
    write_blob(tmp_path / "whole", count=2)
    metadata = array_metadata("v", [10], [2], fill_value=-1, attrs={"valid_max": float("inf"), "odd": float("nan")})
    metadata["v/.zarray"] = json.dumps(metadata["v/.zarray"])
    chunks = {"v/0": "\x01\0\0\0\x02\0\0\0", "v/1": inline(np.int32([3, 4])), "v/2": ["whole"], "v/4": ["blob", 8, 8]}
    with serve(write_json(tmp_path / "d.json", metadata | chunks), "--allow", tmp_path) as server:
        assert list(read(server.dataset())) == [1, 2, 3, 4, 0, 1, -1, -1, 2, 3]
        for document in ["zarr/zarr.json", "zarr/v/zarr.json", "zarr2/.zmetadata", "zarr2/v/.zattrs"]:
            assert "valid_max" in json.dumps(fetch(f"{server.dataset()}/{document}").json())


@pytest.mark.parametrize("reference", [["blob", 0, 0], "", ["blob", 60, 8], ["blob", 2**62, 8], ["blob", 0, 2**62]])
def test_a_reference_that_cannot_hold_its_chunk_is_no_missing_chunk(tmp_path, reference):
    write_blob(tmp_path / "blob", count=16)
    index = write_json(tmp_path / "d.json", array_metadata("v", [2], [2], fill_value=-1) | {"v/0": reference})
    with serve(index, "--allow", tmp_path, ready=False) as server:
        server.wait_until_settled()
        assert failure(fetch(server.dataset() + "/zarr2/v/0"))


def test_a_missing_chunk_without_a_fill_value_is_sent_filled(tmp_path):
    index = write_json(tmp_path / "d.json", array_metadata("v", [4], [2], "<f4") | {"v/0": inline(np.float32([1, 2]))})
    with serve(index) as server:
        fill = fetch(server.dataset() + "/zarr2/v/.zarray").json()["fill_value"]
        assert fill is not None or fetch(server.dataset() + "/zarr2/v/1").status == 200
        assert 0 not in read(server.dataset(), view="zarr2"), "a gap must not read as zero"


@pytest.mark.parametrize("damage", [cut, lambda path: cut(path, 0), lambda path: path.unlink()])
def test_a_reference_file_that_is_damaged_after_loading_is_an_error(tmp_path, damage):
    write_blob(tmp_path / "blob")
    tables = {f"v/refs.{number}.parq": ROWS for number in range(3)}
    index = write_parquet(tmp_path / "d.parq", array_metadata("v", [48], [4], fill_value=-1), tables)
    with serve(index, "--allow", tmp_path) as server:
        want = fetch(server.dataset() + "/zarr2/v/1").body
        damage(index / "v/refs.1.parq")
        reply = fetch(server.dataset() + "/zarr2/v/5")
        # The references may have been read at start-up, and then they are still right.
        assert reply.body == want if reply.status == 200 else "refs.1.parq" in failure(reply)


@pytest.mark.parametrize("rows", [4, 3], ids=["cut", "too few rows"])
def test_a_damaged_reference_file_is_an_error(tmp_path, rows):
    write_blob(tmp_path / "blob")
    tables = {"v/refs.0.parq": {name: column[:rows] for name, column in ROWS.items()}}
    index = write_parquet(tmp_path / "d.parq", array_metadata("v", [16], [4], fill_value=-1), tables)
    if rows == 4:
        cut(index / "v/refs.0.parq")
    with serve(index, "--allow", tmp_path, ready=False) as server:
        server.wait_until_settled()
        assert "refs.0.parq" in failure(fetch(server.dataset() + "/zarr2/v/3"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 1, "refs": {}, "gen": [{"key": "v/{{i}}", "dimensions": {"i": {"stop": 2}}}]}', "gen"),
        ('{"version": 2, "refs": {}}', "version 2"),
        (json.dumps({"version": 1, "refs": array_metadata("v", [1], [1]) | {"v/0": ["{{f(a=1)}}", 0, 4]}}), "template"),
        (json.dumps(array_metadata("v", [1], [1]) | {"v/0": ["blob", -1, 4]}), "reference"),
        (json.dumps(array_metadata("../v", [1], [1])), "../v"),
        ('{"name": "not an index"}', "not a kerchunk index"),
        ('{"version": 1, "refs": {"', "JSON"),
    ],
    ids=["gen", "version", "jinja", "negative offset", "climbing key", "other JSON", "cut"],
)
def test_a_json_index_that_cannot_be_used_says_why(tmp_path, text, words):
    (tmp_path / "bad.json").write_text(text)
    result = run("verify", tmp_path / "bad.json", check=False)
    assert result.returncode != 0
    assert "bad.json" in result.stderr and words in result.stderr


def test_relative_paths_follow_the_index_or_the_base(tmp_path):
    want = write_regular(tmp_path / "data/files")
    references = json.loads(json.dumps(stock(tmp_path / "data/files")).replace(f"{tmp_path}/data/", ""))
    beside, apart = write_json(tmp_path / "data/d.json", references), write_json(tmp_path / "d.json", references)
    for arguments in [[beside], [apart, "--base", tmp_path / "data"]]:
        with serve(*arguments) as server:
            np.testing.assert_array_equal(read(server.dataset()), want)


def test_remap_follows_a_moved_archive(tmp_path):
    want = write_regular(tmp_path / "old")
    (tmp_path / "indexes").mkdir()
    index = write_stock_parquet(tmp_path / "indexes/d.parq", stock(tmp_path / "old"))
    shutil.move(tmp_path / "old", tmp_path / "new")
    with serve(index, "--remap", f"{tmp_path}/old={tmp_path}/new") as server:
        np.testing.assert_array_equal(read(server.dataset()), want)


def test_zarr_v3_references(tmp_path):
    write_blob(tmp_path / "blob")
    store = {}
    zarr.create_array(store, shape=(3, 4), chunks=(1, 4), dtype="i4", fill_value=-1, compressors=None)
    index = {
        "zarr.json": json.dumps({"zarr_format": 3, "node_type": "group"}),
        "v/zarr.json": store["zarr.json"].to_bytes().decode(),
        "v/c/0/0": ["blob", 16, 16],
        "v/c/2/0": ["blob", 0, 16],
    }
    with serve(write_json(tmp_path / "d.json", index), "--allow", tmp_path) as server:
        assert read(server.dataset()).tolist() == [[4, 5, 6, 7], [-1] * 4, [0, 1, 2, 3]]
