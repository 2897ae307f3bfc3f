"""An offset is never trusted once its file has changed, nor before a foreign index has been checked."""

import shutil

import netCDF4
import numpy as np
import pytest

from support import cases
from support.archives import at, cut, field, netcdf, periods, put, touch_later, write_period, write_regular
from support.client import ask, failure, read, series
from support.oracle import assert_served, expected
from support.references import stock, write_json, write_stock_parquet
from support.server import fetch, run, serve

WANT = field(range(12), (6, 8))
MIDDLE = range(4, 8)


@pytest.fixture(params=["files", "ours", "stock"])
def source(request, tmp_path):
    """A regular archive in tmp_path/files, to be served directly or through an index."""
    write_regular(tmp_path / "files")
    if request.param == "ours":
        run("index", tmp_path / "files", "-o", tmp_path / "d.parq")
    elif request.param == "stock":
        write_stock_parquet(tmp_path / "d.parq", stock(tmp_path / "files"))
    return f"d={tmp_path / ('files' if request.param == 'files' else 'd.parq')}"


def replaced(write):
    """A change that moves a new file into place, as rsync does."""

    def change(path):
        write(path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)

    return change


def with_longer_header(path):
    with netcdf(path, MIDDLE, (6, 8)) as file:
        put(file, "padding", np.arange(50), ("padding",), zlib=True)
        put(file, "v", WANT[4:8], attrs={"units": "K"}, chunksizes=(4, 4, 4), zlib=True)


def with_new_packing(path):
    with netCDF4.Dataset(path, "a") as file:
        file["v"].scale_factor = 2.0


def with_new_times(path):
    with netCDF4.Dataset(path, "a") as file:
        file["time"][:] = file["time"][:] + 100


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut": cut,
    "emptied": lambda path: cut(path, 0),
    "offsets moved": replaced(with_longer_header),
    "packing changed": with_new_packing,
    "times changed": with_new_times,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_source_damaged_after_start_up_gives_5xx_and_spares_the_others(source, tmp_path, damage):
    with serve(source) as server:
        DAMAGE[damage](tmp_path / "files/01.nc")
        for path in ["zarr/v/c/1/0/0", "zarr2/v/1.1.1", "rechunk/time=-1/zarr/v/c/0/0/0", "series?lat=40&lon=10"]:
            message = failure(fetch(f"{server.dataset()}/{path}"))
            assert "01.nc" in message and str(tmp_path) not in message
        np.testing.assert_array_equal(series(server.dataset(), end="2003-01-04", **at(5, 7)).values(), WANT[:4, 5, 7])


def test_an_error_is_not_cached(source, tmp_path):
    with serve(source) as server:
        shutil.copy2(tmp_path / "files/01.nc", tmp_path / "aside")
        (tmp_path / "files/01.nc").unlink()
        assert failure(ask(server.dataset(), **at(0, 0)))
        shutil.move(tmp_path / "aside", tmp_path / "files/01.nc")
        np.testing.assert_array_equal(series(server.dataset(), **at(0, 0)).values(), WANT[:, 0, 0])


def test_a_copied_archive_is_served(source, tmp_path):
    with serve(source) as server:
        np.testing.assert_array_equal(read(server.dataset()), WANT)
        for path in sorted((tmp_path / "files").iterdir()):
            replaced(lambda copy, path=path: shutil.copyfile(path, copy))(path)
            touch_later(path)
        np.testing.assert_array_equal(read(server.dataset()), WANT)
    with serve(source) as server:
        np.testing.assert_array_equal(series(server.dataset(), **at(2, 2)).values(), WANT[:, 2, 2])


def test_new_values_at_the_old_offsets_replace_what_was_cached(tmp_path):
    write_regular(tmp_path / "files", zlib=False)
    run("index", tmp_path / "files", "-o", tmp_path / "d.parq")
    with serve(tmp_path / "d.parq") as server:
        chunk = server.dataset() + "/zarr/v/c/1/0/0"
        series(server.dataset(), **at(0, 0))
        tag = fetch(chunk).headers["ETag"]
        write_period(tmp_path / "files/01.nc", MIDDLE, -WANT[4:8], zlib=False)
        touch_later(tmp_path / "files/01.nc")
        # A read from the file itself is what notices the change.
        np.testing.assert_array_equal(read(server.dataset())[4:8], -WANT[4:8])
        assert fetch(chunk, {"If-None-Match": tag}).status == 200
        np.testing.assert_array_equal(series(server.dataset(), **at(0, 0)).values()[4:8], -WANT[4:8, 0, 0])


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("source", ["ours", "stock"], indirect=True)
def test_verify_names_the_file_that_no_longer_fits(source, tmp_path, damage):
    run("verify", tmp_path / "d.parq")
    DAMAGE[damage](tmp_path / "files/01.nc")
    result = run("verify", tmp_path / "d.parq", check=False)
    assert result.returncode != 0
    assert "01.nc" in result.stdout + result.stderr and "00.nc" not in result.stdout + result.stderr


def differing(first, second):
    """Writes two files of four steps, each with its own arguments to `write_period`."""

    def write(folder):
        for (path, steps), options in zip(periods(folder, [4, 4]), [first, second], strict=True):
            options = dict(options)
            write_period(path, steps, field(steps, dtype=options.pop("dtype", "i4")), **options)

    return write


def shifted_grid(folder):
    for path, steps in periods(folder, [4, 4]):
        with netcdf(path, steps, lon=10 + 0.5 * np.arange(4) + steps.start) as file:
            put(file, "v", field(steps))


def years_in_uneven_chunks(folder):
    for path, steps in periods(folder, [7, 8, 7]):
        write_period(path, steps, field(steps), chunksizes=(3, 3, 4))


def epoch_per_file(folder):
    for path, steps in periods(folder, [4, 4]):
        with netcdf(path, steps, units=f"days since {2003 + steps.start}-01-01") as file:
            put(file, "v", field(steps))


SILENTLY_WRONG = {
    "packing": differing({"attrs": {"scale_factor": 0.1}}, {"attrs": {"scale_factor": 0.2}}),
    "fill": differing({"fill_value": 1}, {"fill_value": 49}),
    "shuffle": differing({"shuffle": True}, {"shuffle": False}),
    "type": differing({"dtype": "f4"}, {"dtype": "i4"}),
    "units": differing({}, {"attrs": {"units": "degC"}}),
    "grid": shifted_grid,
    "uneven chunks": years_in_uneven_chunks,
    "epoch": epoch_per_file,
}


@pytest.mark.parametrize("fault", SILENTLY_WRONG)
@pytest.mark.parametrize("write", [write_json, write_stock_parquet])
def test_a_silently_wrong_kerchunk_index_is_refused(tmp_path, fault, write):
    SILENTLY_WRONG[fault](tmp_path / "files")
    index = write(tmp_path / ("d.json" if write is write_json else "d.parq"), stock(tmp_path / "files"))
    # The second start takes the verdict from the cache.
    for _ in range(2):
        with serve(index, "--cache-dir", tmp_path / "cache", ready=False) as server:
            server.wait_until_settled()
            assert "zarrgate index" in failure(ask(server.dataset(), var="v", **at(0, 0)))
            assert failure(fetch(server.dataset() + "/rechunk/time=-1/zarr2/v/0.0.0"))
    assert run("verify", index, check=False).returncode != 0


def test_kerchunk_taking_real_zeros_for_missing_is_not_passed_on(tmp_path):
    cases.zero_is_not_missing(tmp_path)
    with serve(write_json(tmp_path / "d.json", stock(tmp_path)), ready=False) as server:
        server.wait_until_settled()
        reply = ask(server.dataset(), var="v", format="json", **at(0, 0))
        assert reply.json()["values"]["v"] == [0, 12] if reply.status == 200 else "zarrgate index" in failure(reply)


def last_file_is_short(folder):
    for path, steps in periods(folder, [6, 6, 4]):
        write_period(path, steps, field(steps), chunksizes=(3, 3, 4))


def single_precision_packing(folder):
    packing = {"attrs": {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15)}, "dtype": "i2"}
    differing(packing, packing)(folder)


RIGHT = {
    "deflate level": (differing({"complevel": 1}, {"complevel": 9}), {}),
    "short last file": (last_file_is_short, {}),
    "single-precision packing": (single_precision_packing, {}),
    "NaN fill": (differing(*[{"dtype": "f4", "fill_value": np.nan}] * 2), {}),
    "NetCDF-3": (cases.classic_record_fill, {}),
    "names out of order": (lambda folder: differing({}, {})(folder) or (folder / "00.nc").rename(folder / "9.nc"), {}),
    "decoded epochs": (epoch_per_file, {"coo_map": {"time": "cf:time"}}),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kerchunk_index_is_never_refused(tmp_path, name):
    write, options = RIGHT[name]
    write(tmp_path / "files")
    index = write_json(tmp_path / "d.json", stock(tmp_path / "files", **options))
    run("verify", index)
    want = expected(tmp_path / "files")
    with serve(index) as server:
        if options:
            got = series(server.dataset(), **at(1, 1))
            assert got.times == [date.isoformat() for date in want["time"].values]
            np.testing.assert_array_equal(got.values(), want["v"][:, 1, 1])
        else:
            assert_served(server.dataset(), want)
