"""First contact: the demo, how sources are named, what start-up prints, and `inspect`."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest
import xarray as xr

from support import cases
from support.archives import field, write_period, write_regular
from support.client import read
from support.oracle import assert_served, expected
from support.references import stock, write_stock_parquet
from support.server import SAMPLE, fetch, run, serve, wait_for


def ids(server):
    return sorted(entry["id"] for entry in fetch(server.url + "/datasets").json()["datasets"])


def test_the_demo_needs_no_files(tmp_path):
    with serve("--demo", cwd=tmp_path) as server:
        [name] = ids(server)
        assert_served(server.dataset(name), expected(SAMPLE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", ["--demo", SAMPLE], ids=["demo", "sample"])
def test_the_lines_printed_at_start_up_work_as_pasted(source):
    with serve(source) as server:
        curl = wait_for(lambda: re.search(r"curl .*", server.log()), "the curl line")[0]
        output = subprocess.run([*shlex.split(curl), "--noproxy", "*"], capture_output=True, text=True, check=True)
        assert output.stdout.startswith("time,") and len(output.stdout.splitlines()) == 1 + 96
        opening = wait_for(lambda: re.search(r"\w+\.open_zarr\(.*?\)", server.log()), "the xarray line")[0]
        assert eval(opening, {"xr": xr, "xarray": xr})["SIS"].shape == (96, 40, 56)


@pytest.mark.parametrize(
    ("sources", "name", "steps"),
    [
        (["tas"], "tas", 12),
        (["tas/"], "tas", 12),
        (["."], "work", 12),
        (["tas/*/*.nc"], "tas", 12),
        (["tas/**/0[01].nc"], "tas", 8),
        (["tas/2003/00.nc"], "00", 4),
        (["tas/2003/01.nc", "tas/2003/00.nc"], "2003", 8),
        (["x=tas/2003/02.nc", "x=tas/2003/0[01].nc"], "x", 12),
        (["x=tas", "x=tas/2003/00.nc"], "x", 12),
    ],
    ids=str,
)
def test_sources_and_their_ids(tmp_path, sources, name, steps):
    want = write_regular(tmp_path / "work/tas/2003")
    (tmp_path / "work/tas/README.txt").write_text("Not data.")
    with serve(*sources, cwd=tmp_path / "work") as server:
        assert ids(server) == [name]
        np.testing.assert_array_equal(read(server.dataset(name)), want[:steps])


def test_each_index_is_a_dataset(tmp_path):
    write_regular(tmp_path / "files")
    for name in ["a.parq", "b.json"]:
        run("index", tmp_path / "files", "-o", tmp_path / name)
    with serve(tmp_path / "a.parq", tmp_path / "b.json") as server:
        assert ids(server) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve"], "--demo"),
        (["serve", "nowhere.nc", "--bind", "127.0.0.1:0"], "nowhere.nc"),
        (["inspect", "nowhere/*.nc"], "nowhere"),
        (["inspect", "."], "no"),
        (["verify", "nowhere.parq"], "nowhere.parq"),
        (["series", SAMPLE, "--lat", "45", "--lon", "7", "--memory", "lots"], "--memory"),
        (["series", SAMPLE, "--lat", "45", "--lon", "7", "--var", "sun"], "SIS"),
        (["series", SAMPLE, "--lat", "-45", "--lon", "-122.3"], "outside"),
    ],
    ids=range(8),
)
def test_a_mistake_ends_the_command_with_its_cause(tmp_path, arguments, words):
    result = run(*arguments, cwd=tmp_path, check=False)
    assert result.returncode != 0
    assert words in result.stderr and not result.stdout


def test_sources_are_never_written(tmp_path):
    write_regular(tmp_path / "files")
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in (tmp_path / "files").rglob("*")}
    for command in [["inspect"], ["warm"], ["series", "--lat", 40, "--lon", 10], ["index", "-o", tmp_path / "d.parq"]]:
        run(*command, tmp_path / "files")
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in (tmp_path / "files").rglob("*")}


def test_inspect_counts_the_files_of_each_chunk_shape(tmp_path):
    cases.like_sarah(tmp_path)
    report = json.loads(run("inspect", tmp_path, "--json").stdout)
    found = report["variables"]["SIS"]
    assert found["chunks"] == {"1×4×5": 1, "1×1×10": 2, "1×8×10": 1}
    assert found["codecs"] == {"zlib": 3, "shuffle+zlib": 1}
    assert (found["pixel_bytes"], found["map_bytes"]) == (2 * 48 * (20 + 10 + 10 + 80), 2 * 80)
    with serve(f"d={tmp_path}") as server:
        assert fetch(f"{server.dataset()}/rechunk/{found['suggested_chunks']}/zarr/zarr.json").status == 200
    text = run("inspect", tmp_path).stdout
    assert all(word in text for word in ["SIS", "zlib", "shuffle"]), text


def test_inspect_reports_gaps_and_overlaps(tmp_path):
    for number, steps in enumerate([range(4), range(2, 6), range(20, 24)]):
        write_period(tmp_path / f"{number}.nc", steps, field(steps))
    report = json.loads(run("inspect", tmp_path, "--json").stdout)
    assert report["time"]["gaps"] == [["2003-01-06T00:00:00", "2003-01-21T00:00:00"]]
    assert report["time"]["overlaps"] == [["0.nc", "1.nc"]]


def test_inspect_measures_the_parts_of_an_index(tmp_path):
    write_regular(tmp_path / "files")
    index = write_stock_parquet(tmp_path / "d.parq", stock(tmp_path / "files"))
    report = json.loads(run("inspect", index, "--json").stdout)
    [part] = [part for part in report["parts"] if part["name"] == "v/refs.1.parq"]
    assert (part["rows"], part["bytes"]) == (5, (index / "v/refs.1.parq").stat().st_size)
    assert set(part["column_bytes"]) == {"path", "offset", "size", "raw"}
