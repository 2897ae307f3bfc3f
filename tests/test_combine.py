"""Files that differ become one right dataset, or an error that names them."""

import netCDF4
import numpy as np
import pytest
import zarr

from support.archives import DIMS, at, field, latitudes, netcdf, periods, put, ramp, write_period, write_regular
from support.cases import CASES
from support.client import open_array, read, series
from support.oracle import assert_dataset, assert_series, assert_served, assert_view, decoded, expected
from support.references import open_with_fsspec
from support.server import fetch, run, serve


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """One server for the files of every case."""
    root = tmp_path_factory.mktemp("cases")
    for write in CASES:
        (root / write.__name__).mkdir()
        write(root / write.__name__)
    with serve(*(f"{folder.name}={folder}" for folder in root.iterdir()), ready=False) as server:
        server.wait_until_settled()
        yield root, server


each_case = pytest.mark.parametrize("name", [write.__name__ for write in CASES])


@each_case
def test_files_are_served_as_xarray_reads_them(cases, name):
    root, server = cases
    assert_served(server.dataset(name), expected(root / name))


@each_case
def test_an_index_is_right_in_stock_fsspec_and_through_warmed_tiles(cases, tmp_path, name):
    folder, index = cases[0] / name, tmp_path / "d.parq"
    run("index", folder, "-o", index)
    got, want = decoded(open_with_fsspec(index, decode_cf=False)), expected(folder)
    assert got.variables
    # fsspec does not see the irregular variables.
    assert_dataset(got, want.drop_vars(set(want.variables) - set(got.variables)))

    arguments = [index, "--allow", folder, "--cache-dir", tmp_path / "cache"]
    run("warm", *arguments, check="time" in want.dims or "day" in want.dims)
    with serve(*arguments) as server:
        assert_series(server.dataset(), want)
        assert_view(server.dataset() + "/rechunk/timeseries/zarr", want)


def test_files_that_agree_keep_their_stored_integers(cases):
    array = open_array(cases[1].dataset("like_gridmet") + "/zarr", "bi")
    assert (array.dtype, array.attrs["scale_factor"], array.attrs["_FillValue"]) == ("u2", 0.1, 32767)


def test_files_that_differ_in_packing_are_served_unpacked(cases):
    array = open_array(cases[1].dataset("like_era5") + "/zarr", "t2m")
    assert array.dtype.kind == "f"
    assert not {"scale_factor", "add_offset"} & set(array.attrs)


def test_mixed_chunks_take_the_commonest_shape_when_it_is_large(tmp_path):
    shapes = [(1, 300, 1000), (1, 600, 1000), (1, 600, 1000)]
    for (path, steps), chunks in zip(periods(tmp_path, [1, 1, 1]), shapes, strict=True):
        write_period(path, steps, np.zeros((1, 600, 1000), "f4"), chunksizes=chunks)
    with serve(f"d={tmp_path}") as server:
        assert open_array(server.dataset() + "/zarr").chunks == (1, 600, 1000)


def test_small_mixed_chunks_are_grown_to_about_a_mebibyte(tmp_path):
    shapes = [(1, 1, 1000), (1, 1, 1000), (1, 300, 500)]
    for (path, steps), chunks in zip(periods(tmp_path, [1, 1, 1]), shapes, strict=True):
        write_period(path, steps, np.zeros((1, 600, 1000), "f4"), chunksizes=chunks)
    with serve(f"d={tmp_path}") as server:
        assert 2**19 <= 4 * np.prod(open_array(server.dataset() + "/zarr").chunks) <= 2**21


def index_error(folder, *flags):
    result = run("index", folder, "-o", folder / "out.parq", *flags, check=False)
    assert result.returncode != 0
    assert not (folder / "out.parq").exists()
    return result.stderr


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"times": range(2, 6)}, "--overlap"),
        ({"times": range(4)}, "--overlap"),
        ({"lat": latitudes(3) + 0.25}, "lat"),
        ({"grid": (3, 5)}, "lon"),
        ({"v_units": "degC"}, "degC"),
        ({"calendar": "360_day", "times": range(40, 44)}, "calendar"),
    ],
    ids=["overlap", "same times", "shifted grid", "larger grid", "units", "calendar"],
)
def test_files_that_cannot_be_joined_are_both_named(tmp_path, second, words):
    for name, changes in [("early", {}), ("late", {"times": range(4, 8), **second})]:
        options = {"times": range(4), "grid": (3, 4), "v_units": "K", **changes}
        attrs = {"units": options.pop("v_units")}
        with netcdf(tmp_path / f"{name}.nc", **options) as file:
            put(file, "v", field(options["times"], options["grid"]), attrs=attrs)
    error = index_error(tmp_path)
    assert all(word in error for word in ["early.nc", "late.nc", words]), error


def test_files_of_one_step_may_not_share_it(tmp_path):
    for name in "ab":
        write_period(tmp_path / f"{name}.nc", range(1), field(range(1)))
    assert "--overlap" in index_error(tmp_path)


@pytest.mark.parametrize(
    ("rule", "want"), [("first", [0, 0, 0, 0, 1, 1, 1, 2, 2]), ("last", [0, 0, 1, 1, 1, 2, 2, 2, 2])]
)
def test_the_overlap_rule_says_which_file_wins(tmp_path, rule, want):
    for number, steps in enumerate([range(4), range(2, 7), range(5, 9)]):
        write_period(tmp_path / f"{number}.nc", steps, field(steps) + 1000 * number, chunksizes=(3, 2, 2))
    right = field(range(9)) + 1000 * np.array(want)[:, None, None]
    with serve(f"d={tmp_path}", "--overlap", rule) as server:
        np.testing.assert_array_equal(read(server.dataset()), right)
        np.testing.assert_array_equal(read(server.dataset(), "time"), range(9))
        np.testing.assert_array_equal(series(server.dataset(), **at(2, 3)).values(), right[:, 2, 3])


def test_variables_split_into_different_periods_share_one_time_axis(tmp_path):
    for name, lengths in [("u", [2, 4]), ("v", [3, 3])]:
        for path, steps in periods(tmp_path / name, lengths):
            with netcdf(path, steps) as file:
                put(file, name, field(steps) + ord(name))
    with serve(f"d={tmp_path}") as server:
        for name in "uv":
            np.testing.assert_array_equal(read(server.dataset(), name), field(range(6)) + ord(name))


@pytest.mark.parametrize("dim", ["Time", "member"])
def test_files_without_times_are_joined_by_name(tmp_path, dim):
    for step, number in enumerate([1, 2, 10]):
        with netCDF4.Dataset(tmp_path / f"run_{number}.nc", "w") as file:
            file.createDimension(dim, None if dim == "Time" else 1)
            put(file, "v", field(range(step, step + 1)), (dim, "y", "x"))
    with serve(f"d={tmp_path}", *(["--concat-dim", dim] if dim == "member" else [])) as server:
        np.testing.assert_array_equal(read(server.dataset()), field(range(3)))


def test_an_unknown_concat_dim_lists_the_dimensions(tmp_path):
    write_regular(tmp_path)
    error = index_error(tmp_path, "--concat-dim", "tiem")
    assert all(word in error for word in ["tiem", "time"]), error


def test_a_time_in_the_path_becomes_the_time_axis(tmp_path):
    for hour in [0, 1, 3]:
        with netCDF4.Dataset(tmp_path / f"gust_20160901_{hour:02}z.nc", "w") as file:
            put(file, "lat", latitudes(3), ("lat",), {"units": "degrees_north"})
            put(file, "lon", [10, 10.5, 11, 11.5], ("lon",), {"units": "degrees_east"})
            put(file, "v", ramp((3, 4), 100 * hour), DIMS[1:])
    with serve(f"d={tmp_path}/gust_{{time:%Y%m%d_%H}}z.nc") as server:
        got = series(server.dataset(), **at(1, 1))
    assert got.times == [f"2016-09-01T{hour:02}:00:00" for hour in [0, 1, 3]]
    assert list(got.values()) == [5, 105, 305]


def test_zarr_stores_are_joined_by_the_time_in_their_names(tmp_path):
    values = ramp((3, 5, 6), dtype="f2")
    for hour, frame in enumerate(values):
        group = zarr.open_group(tmp_path / f"20160901_{hour:02}z.zarr", mode="w", zarr_format=2)
        group.create_array("v", data=frame, chunks=(3, 4), fill_value=-9, attributes={"_ARRAY_DIMENSIONS": ["y", "x"]})
    with serve(f"d={tmp_path}/{{time:%Y%m%d_%H}}z.zarr") as server:
        np.testing.assert_array_equal(read(server.dataset()), values)


def test_var_start_and_end_narrow_a_source(tmp_path):
    for path, steps in periods(tmp_path, [4, 4, 4]):
        with netcdf(path, steps) as file:
            put(file, "v", field(steps), chunksizes=(3, 2, 2), zlib=True)
            put(file, "other", -field(steps))
    with serve(f"d={tmp_path}", "--var", "v", "--start", "2003-01-03", "--end", "2003-01-07") as server:
        np.testing.assert_array_equal(read(server.dataset()), field(range(2, 7)))
        assert series(server.dataset(), **at(0, 0)).times == [f"2003-01-0{day}T00:00:00" for day in range(3, 8)]
        assert set(fetch(server.dataset()).json()["variables"]) == {"v", *DIMS}


def test_months_and_hours_narrow_a_source(tmp_path):
    for path, steps in periods(tmp_path, [150, 150]):
        with netcdf(path, 6 * np.array(steps), units="hours since 2003-01-01") as file:
            put(file, "v", field(steps), chunksizes=(7, 2, 2), zlib=True)
    want = expected(tmp_path)
    want = want.sel(time=want["time"].dt.month.isin([1, 3]) & want["time"].dt.hour.isin([0, 18]))
    with serve(f"d={tmp_path}", "--months", "1,3", "--hours", "0,18") as server:
        assert_served(server.dataset(), want)


def test_a_scalar_time_becomes_the_time_axis(tmp_path):
    for name, day in zip("abc", [2, 0, 1], strict=True):
        with netCDF4.Dataset(tmp_path / f"{name}.nc", "w") as file:
            put(file, "time", float(day), (), {"units": "days since 2003-01-01"})
            put(file, "v", ramp((3, 4), 100 * day), ("y", "x"), {"coordinates": "time"})
    with serve(f"d={tmp_path}") as server:
        np.testing.assert_array_equal(read(server.dataset()), [ramp((3, 4), 100 * day) for day in range(3)])
        np.testing.assert_array_equal(read(server.dataset(), "time"), range(3))
