"""The /reduce view, against numpy on what xarray reads from each file."""

import warnings

import numpy as np
import pytest
import xarray as xr

from support.archives import cut, netcdf, periods, put, touch_later, write_period, write_regular
from support.client import failure, read, refusal
from support.oracle import DEFAULT_FILL, expected
from support.server import fetch, run, serve

GRID = (5, 37)
NUMPY = {"mean": np.nanmean, "min": np.nanmin, "max": np.nanmax, "sum": np.nansum, "std": np.nanstd}
OPS = [*NUMPY, "count", "p0", "p12.5", "p50", "p95", "p100"]
# Each variable's type, fill value and attributes.
KINDS = {
    "i1": ("i1", 127, {}),
    "u1": ("u1", None, {}),
    "unsigned": ("i1", -1, {"_Unsigned": "true"}),
    "i2": ("i2", -999, {"missing_value": np.array([7, 32767, -32768], "i2")}),
    "packed": ("u2", 32767, {"scale_factor": np.float32(0.1), "add_offset": np.float32(-3)}),
    "reversed": ("i2", -1, {"scale_factor": -0.25, "add_offset": 1e9}),
    "i4": ("i4", -1, {}),
    "u4": ("u4", None, {}),
    "i8": ("i8", -1, {}),
    "f4": ("f4", None, {}),
    "zero_fill": ("f4", 0, {}),
    "f8": ("f8", -1e30, {}),
}


def statistic(op, values, axis=0):
    values = np.where(values == DEFAULT_FILL, np.nan, values.astype("f8"))
    with warnings.catch_warnings(action="ignore"):
        if op == "count":
            return np.sum(~np.isnan(values), axis)
        return NUMPY[op](values, axis) if op in NUMPY else np.nanpercentile(values, float(op[1:]), axis)


def assert_statistic(got, op, values, axis=0, label=""):
    """Order statistics and counts are exact. Sums differ from numpy's in the order of their terms."""
    want = statistic(op, values, axis)
    if op in ("mean", "sum", "std"):
        # xarray rounds each value to float32 as it unpacks, where we unpack the sum.
        np.testing.assert_allclose(got, want, rtol=2e-7 if values.dtype == "f4" else 1e-9, atol=1e-9, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, label)


def noise(rng, dtype, fill, steps):
    """Values over the whole range of the type, with ties, missing values and an empty pixel."""
    shape = (steps, *GRID)
    if dtype[0] == "f":
        values = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4, shape)).astype(dtype)
        specials = [np.nan, -np.nan, DEFAULT_FILL, 0.0, -0.0]
    else:
        limits = np.iinfo(dtype if dtype != "i8" else "i4")
        values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        specials = [limits.min, limits.max, 7]
    for special in specials + [fill] * (fill is not None):
        values[rng.random(shape) < 0.05] = special
    values[:, 1, 1] = specials[1]
    values[:, 2, 2] = 5
    if fill is not None:
        values[:, 0, 0] = fill
    return values


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Steps of 7 hours over five months, in files whose chunks divide neither them nor the grid."""
    folder, rng = tmp_path_factory.mktemp("kinds"), np.random.default_rng(1)
    for path, steps in periods(folder, [150, 1, 333]):
        with netcdf(path, np.array(steps) * 7, GRID, units="hours since 2003-11-20") as file:
            storage = {"zlib": True, "chunksizes": (min(40, len(steps)), 3, 33)}
            for name, (dtype, fill, attrs) in KINDS.items():
                put(file, name, noise(rng, dtype, fill, len(steps)), attrs=attrs, fill_value=fill, **storage)
            repacked = {"scale_factor": 0.01 * len(steps), "add_offset": 273.0, "units": "K", "valid_min": 0}
            put(file, "repacked", noise(rng, "i2", -1, len(steps)), attrs=repacked, fill_value=-1)
            levels = rng.normal(1e9, 1, (2, len(steps), *GRID))
            put(file, "levels", levels, ("level", "time", "lat", "lon"))
            put(file, "time_last", levels[0].transpose(1, 2, 0) - 1e9, ("lat", "lon", "time"))
            put(file, "scalar", levels[0, :, 0, 0] - 1e9, ("time",))
            put(file, "height", np.ones(GRID), ("lat", "lon"))
    with serve(f"d={folder}") as server:
        yield server.dataset(), expected(folder), folder


def assert_view(url, op, want, names=None):
    got = xr.open_zarr(url, chunks=None, zarr_format=2 if url.endswith("2") else 3)
    for name in names or set(want.data_vars) - {"height"}:
        assert got[name].dims == tuple(dim for dim in want[name].dims if dim != "time")
        if (name, op) in {("levels", "std"), ("reversed", "std")}:
            np.testing.assert_allclose(
                got[name], statistic(op, want[name].values, want[name].dims.index("time")), atol=1e-6
            )
        else:
            assert_statistic(got[name].values, op, want[name].values, want[name].dims.index("time"), name)
    return got


@pytest.mark.parametrize("op", OPS)
def test_every_statistic_of_every_type_equals_numpy(archive, op):
    url, want, _ = archive
    assert_view(f"{url}/reduce/op={op}/zarr", op, want)


@pytest.mark.parametrize("op", ["mean", "p95"])
@pytest.mark.parametrize(
    ("filters", "keep"),
    [
        ("months=12+2", lambda t: t.month in (12, 2)),
        ("hours=0+13", lambda t: t.hour in (0, 13)),
        ("start=2004,end=2004-01-05", lambda t: (t.year, t.month) == (2004, 1) and t.day <= 5),
        ("end=2003-11-20T00", lambda t: (t.year, t.month, t.day, t.hour) == (2003, 11, 20, 0)),
        ("start=2004-01-15,months=1,hours=6", lambda t: t.hour == 6 and t.month == 1 and t.day >= 15),
    ],
)
def test_filters_pick_the_steps(archive, op, filters, keep):
    url, want, _ = archive
    kept = want.isel(time=[keep(time) for time in want.time.values])
    assert_view(f"{url}/reduce/op={op},{filters}/zarr2", op, kept, ["i2", "repacked", "levels", "time_last"])


def test_the_view_is_described_as_a_statistic(archive):
    url, want, _ = archive
    got = xr.open_zarr(f"{url}/reduce/op=p95,months=12/zarr")
    assert "time" not in got.variables
    assert got.repacked.attrs == {"units": "K", "cell_methods": "time: percentile (comment: p95)"}
    xr.testing.assert_equal(got.height, want.height)
    assert xr.open_zarr(f"{url}/reduce/op=count/zarr").repacked.attrs["units"] == "1"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("op=mode", "mean, min"),
        ("op=p101", "p100"),
        ("op=pnan", "p100"),
        ("months=9", "op="),
        ("op=min,op=max", "twice"),
        ("op=mean,month=9", "months"),
        ("op=mean,months=13", "1 to 12"),
        ("op=mean,months=6,7", "+"),
        ("op=mean,start=2030", "2003-11-20"),
        ("op=mean,start=2004,end=2003", "swap"),
    ],
)
def test_bad_options_are_explained(archive, options, words):
    assert words in refusal(fetch(f"{archive[0]}/reduce/{options}/zarr/zarr.json"))


def test_a_reply_has_an_etag_and_an_unknown_key_is_not_found(archive):
    view = f"{archive[0]}/reduce/op=max/zarr"
    etag = fetch(f"{view}/i2/c/0/0").headers["ETag"]
    assert fetch(f"{view}/i2/c/0/0", {"If-None-Match": etag}).status == 304
    assert [fetch(f"{view}/{key}").status for key in ["i2/c/9/0", "i2/c/0/0/0", "time/c/0"]] == [404] * 3


@pytest.mark.parametrize("op", ["std", "p95"])
def test_export_writes_the_same_statistic(archive, op, tmp_path):
    _, want, folder = archive
    for out in (tmp_path / "out.zarr", tmp_path / "out.nc"):
        run("export", folder, out, "--var", "i2", "--reduce", f"op={op},months=12", "--bbox", "12,40.4,26,42")
        kept = want.i2.isel(time=want.time.dt.month == 12).sel(lon=slice(12, 26), lat=slice(40.4, 42))
        with xr.open_dataset(out, engine="zarr" if out.suffix == ".zarr" else "netcdf4") as got:
            assert_statistic(got.i2.values, op, kept.values)
            assert set(got.variables) == {"i2", "lat", "lon"}


def test_a_history_longer_than_a_counter_and_larger_than_memory(tmp_path):
    values = np.random.default_rng(2).integers(0, 30, (36_000, 2, 32), "i2")
    with netcdf(tmp_path / "a.nc", range(len(values)), values.shape[1:], units="hours since 2000-01-01") as file:
        put(file, "v", values, zlib=True, complevel=1, chunksizes=(1000, 2, 32))
    run("export", tmp_path / "a.nc", tmp_path / "out.zarr", "--reduce", "op=p3.3", "--memory", "16MiB")
    assert_statistic(xr.open_zarr(tmp_path / "out.zarr").v.values, "p3.3", values)


def test_half_floats_in_a_store_an_hour(tmp_path):
    values = np.random.default_rng(3).normal(0, 9, (30, 4, 35)).astype("f2")
    values[::4, 0] = np.nan
    for hour, frame in enumerate(values):
        store = tmp_path / f"201609{hour // 24 + 1:02}_{hour % 24:02}.zarr"
        xr.Dataset({"GUST": (("y", "x"), frame)}).to_zarr(store, zarr_format=2)
    with serve(f"d={tmp_path}/{{time:%Y%m%d_%H}}.zarr") as server:
        for op in ("p95", "mean", "min"):
            assert_statistic(read(server.dataset(), "GUST", f"reduce/op={op}/zarr"), op, values)


def test_a_gap_counts_for_nothing(tmp_path):
    values = np.arange(4 * 12, dtype="i2").reshape(4, 3, 4)
    write_period(tmp_path / "a.nc", range(2), values[:2])
    write_period(tmp_path / "b.nc", range(5, 7), values[2:])
    with netcdf(tmp_path / "c.nc", range(2, 5)):
        pass
    with serve(f"d={tmp_path}") as server:
        for op in ("count", "min", "p50"):
            assert_statistic(read(server.dataset(), view=f"reduce/op={op}/zarr"), op, values)
        only_gap = "start=2003-01-03,end=2003-01-04"
        assert np.isnan(read(server.dataset(), view=f"reduce/op=p50,{only_gap}/zarr")).all()
        assert not read(server.dataset(), view=f"reduce/op=count,{only_gap}/zarr").any()


def test_a_statistic_over_the_cost_limit_is_refused_and_filters_lower_the_cost(tmp_path):
    values = write_regular(tmp_path, files=8, grid=(16, 16))
    with serve(f"d={tmp_path}", "--max-decode", "10KiB") as server:
        assert "--reduce" in refusal(fetch(f"{server.dataset()}/reduce/op=p50/zarr/v/c/0/0"))
        assert_statistic(read(server.dataset(), view="reduce/op=p50,months=2/zarr"), "p50", values[31:])


@pytest.mark.parametrize("op", ["mean", "p50"])
def test_a_damaged_file_fails_the_statistic(tmp_path, op):
    write_regular(tmp_path)
    with serve(f"d={tmp_path}") as server:
        cut(tmp_path / "01.nc")
        touch_later(tmp_path / "01.nc")
        assert "01.nc" in failure(fetch(f"{server.dataset()}/reduce/op={op}/zarr/v/c/0/0"))
