"""`zarrgate index`, and what other tools make of its output."""

import json
import re
import shlex
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr

from support import cases
from support.archives import at, cut, field, periods, touch_later, write_period, write_regular
from support.client import read, series
from support.oracle import assert_dataset, assert_served, decoded, expected
from support.references import open_with_fsspec, stock, stock_single, write_json
from support.server import SAMPLE, run, serve

FIXTURES = Path(__file__).parent / "fixtures"
WANT = field(range(16), (6, 8))


def served(*arguments):
    with serve(*arguments) as server:
        return read(server.dataset())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("write", [write_regular, cases.never_written, cases.classic_record_padding])
@pytest.mark.parametrize(("name", "flags"), [("d.parq", []), ("d.parq", ["--record-size", 5]), ("d.json", [])])
def test_a_regular_archive_opens_in_stock_fsspec(tmp_path, write, name, flags):
    write(tmp_path / "files")
    run("index", tmp_path / "files", "-o", tmp_path / name, *flags)
    want = expected(tmp_path / "files")
    assert_dataset(decoded(open_with_fsspec(tmp_path / name, decode_cf=False)), want)
    with serve(tmp_path / name) as server:
        assert_served(server.dataset(), want)


@pytest.mark.parametrize("name", ["d.parq", "d.json"])
def test_a_regular_archive_opens_in_virtualizarr(tmp_path, name):
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr.parsers import KerchunkJSONParser, KerchunkParquetParser

    write_regular(tmp_path / "files")
    run("index", tmp_path / "files", "-o", tmp_path / name)
    parser = KerchunkJSONParser() if name.endswith(".json") else KerchunkParquetParser()
    with warnings.catch_warnings(action="ignore"):
        store = parser((tmp_path / name).as_uri(), ObjectStoreRegistry({"file://": LocalStore()}))
        got = decoded(xr.open_zarr(store, consolidated=False, zarr_format=3, decode_cf=False, chunks=None))
    assert_dataset(got, expected(tmp_path / "files"))


def test_record_size_sets_the_rows_of_a_part(tmp_path):
    write_regular(tmp_path / "files")
    run("index", tmp_path / "files", "-o", tmp_path / "d.parq", "--record-size", 5)
    assert json.loads((tmp_path / "d.parq/.zmetadata").read_text())["record_size"] == 5
    assert sorted(path.name for path in (tmp_path / "d.parq/v").iterdir()) == [f"refs.{n}.parq" for n in range(3)]
    assert pq.read_table(tmp_path / "d.parq/v/refs.0.parq").shape == (5, 4)


@pytest.mark.parametrize("per_file", [True, False])
def test_kerchunk_indexes_stand_for_their_files(tmp_path, per_file):
    """Even a wrong one does, so this is how it is repaired."""
    for path, steps in periods(tmp_path / "files", [4, 4]):
        write_period(path, steps, WANT[steps].astype("i2"), {"scale_factor": 0.5 + steps.start})
    files = sorted((tmp_path / "files").iterdir())
    references = [stock_single(path) for path in files] if per_file else [stock(tmp_path / "files")]
    indexes = [write_json(tmp_path / f"{number}.json", found) for number, found in enumerate(references)]
    run("index", *indexes, "-o", tmp_path / "d.parq")
    with serve(tmp_path / "d.parq") as server:
        assert_served(server.dataset(), expected(tmp_path / "files"))


@pytest.mark.parametrize("output", ["d.parq", "elsewhere/d.parq", "elsewhere/d.json"])
def test_the_printed_serve_line_works(tmp_path, output):
    want = write_regular(tmp_path / "my files")
    (tmp_path / "elsewhere").mkdir()
    result = run("index", "my files", "-o", output, cwd=tmp_path)
    line = re.search(r"zarrgate serve (.*)", result.stdout + result.stderr)[1]
    with serve(*shlex.split(line), cwd=tmp_path) as server:
        np.testing.assert_array_equal(read(server.dataset()), want)


@pytest.mark.parametrize("name", ["files", "files/00.nc", "notes.parq", "notes.json", "table.parquet"])
def test_the_output_replaces_only_an_index(tmp_path, name):
    write_regular(tmp_path / "files")
    (tmp_path / "notes.parq").mkdir()
    for precious in ["notes.parq/thesis.txt", "notes.json", "table.parquet"]:
        (tmp_path / precious).write_text('{"mine": true}')
    before = snapshot(tmp_path)
    assert run("index", tmp_path / "files", "-o", tmp_path / name, check=False).returncode != 0
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["d.parq", "d.json"])
@pytest.mark.parametrize("damage", [cut, lambda path: cut(path, 0), lambda path: path.write_text("<html>404</html>")])
def test_a_bad_file_fails_the_run_by_name_unless_it_is_skipped(tmp_path, name, damage):
    write_regular(tmp_path / "files")
    command = ["index", tmp_path / "files", "-o", tmp_path / name]
    run(*command)
    damage(tmp_path / "files/02.nc")
    before = snapshot(tmp_path)
    failed = run(*command, check=False)
    assert failed.returncode != 0
    assert "02.nc" in failed.stderr and "--skip-bad" in failed.stderr
    assert snapshot(tmp_path) == before
    assert "02.nc" in run(*command, "--skip-bad").stderr
    np.testing.assert_array_equal(served(tmp_path / name), WANT[:8])


def blank_keeping_identity(path):
    """Makes a file unreadable but leaves its size and time, so that only a scan would notice."""
    shutil.copy2(path, kept := path.with_suffix(".kept"))
    path.write_bytes(bytes(path.stat().st_size))
    shutil.copystat(kept, path)
    return lambda: kept.replace(path)


def test_update_scans_only_new_and_changed_files(tmp_path):
    folder = tmp_path / "files"
    write_regular(folder)
    command = ["index", folder / "*.nc", "-o", tmp_path / "d.parq", "--update"]
    run(*command)
    restore = blank_keeping_identity(folder / "00.nc")
    write_period(folder / "01.nc", range(4, 8), -WANT[4:8], chunksizes=(1, 6, 8))
    touch_later(folder / "01.nc")
    write_period(folder / "03.nc", range(12, 16), WANT[12:])
    run(*command)
    restore()
    np.testing.assert_array_equal(served(tmp_path / "d.parq"), [*WANT[:4], *-WANT[4:8], *WANT[8:]])
    run("verify", tmp_path / "d.parq")


def test_update_follows_files_that_went_or_came_earlier(tmp_path):
    write_regular(tmp_path / "files", files=4)
    command = ["index", tmp_path / "files", "-o", tmp_path / "d.parq", "--update"]
    (tmp_path / "files/00.nc").rename(tmp_path / "aside")
    run(*command)
    (tmp_path / "aside").rename(tmp_path / "files/00.nc")
    (tmp_path / "files/02.nc").unlink()
    run(*command)
    want = [*WANT[:8], *WANT[12:]]
    np.testing.assert_array_equal(served(tmp_path / "d.parq"), want)
    np.testing.assert_array_equal(open_with_fsspec(tmp_path / "d.parq")["v"], want)


def test_serve_keeps_its_index_for_the_next_start(tmp_path):
    write_regular(tmp_path / "files")
    arguments = [f"d={tmp_path}/files/*.nc", "--cache-dir", tmp_path / "cache", "--cache-size", "0"]
    np.testing.assert_array_equal(served(*arguments), WANT[:12])
    restore = blank_keeping_identity(tmp_path / "files/01.nc")
    write_period(tmp_path / "files/03.nc", range(12, 16), WANT[12:])
    with serve(*arguments) as server:
        np.testing.assert_array_equal(series(server.dataset(), start="2003-01-09", **at(0, 0)).values(), WANT[8:, 0, 0])
    restore()


def test_an_index_of_format_1_is_still_read():
    """The fixture is an index of sample/ at /tmp/sample. Keep it as it is: it stands for indexes that users have."""
    with serve(f"d={FIXTURES}/format-1.parq", "--remap", f"/tmp/sample={SAMPLE}") as server:
        assert_served(server.dataset(), expected(SAMPLE))


def test_an_index_of_a_later_format_is_refused(tmp_path):
    write_regular(tmp_path / "files")
    run("index", tmp_path / "files", "-o", tmp_path / "d.parq")
    header = json.loads((tmp_path / "d.parq/.zmetadata").read_text())
    header["zarrgate"]["format"] = 999
    write_json(tmp_path / "d.parq/.zmetadata", header)
    result = run("verify", tmp_path / "d.parq", check=False)
    assert result.returncode != 0 and "999" in result.stderr
