"""What is right: each file opened alone in xarray, and the results joined in time order."""

import warnings

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from support.client import series

LABELS = ("units", "standard_name", "long_name", "grid_mapping", "grid_mapping_name")
# What netCDF reads where a float was never written.
DEFAULT_FILL = 9.969209968386869e36


def holds_dates(values):
    return values.dtype == object and any(isinstance(value, cftime.datetime) for value in values.flat)


def decoded(raw):
    """Unpacks and masks. Times become cftime dates where they can, and text stays as stored."""
    for variable in raw.variables.values():
        if variable.dtype.kind in "SUTO":
            variable.attrs.pop("_FillValue", None)
    options = {"decode_timedelta": False, "decode_coords": False}
    with warnings.catch_warnings(action="ignore"), raw:
        numbers = xr.decode_cf(raw.load(), decode_times=False, **options).load()
        try:
            dates = xr.decode_cf(raw, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True), **options).load()
        except (ValueError, OverflowError):
            return numbers
    for name, variable in dates.items():
        if holds_dates(variable.values):
            # xarray decodes a missing time as the epoch.
            variable.values[pd.isna(numbers[name].values)] = None
    return dates


def time_dim(dataset):
    dated = [dim for dim in dataset.dims if holds_dates(dataset[dim].values)]
    return next((dim for dim in ("time", "Time", "time_counter", *dated) if dim in dataset.dims), None)


def _joined(parts):
    dim = time_dim(parts[0])
    parts = [part for part in parts if part.sizes[dim]]
    if holds_dates(parts[0][dim].values):
        by_period = {}
        for part in parts:
            by_period.setdefault(tuple(part[dim].values), []).append(part)
        parts = [xr.merge(by_period[times], compat="equals", join="exact") for times in sorted(by_period)]
    for name in {name for part in parts for name, variable in part.items() if dim not in variable.dims}:
        holders = [part for part in parts if name in part]
        if not all(part[name].equals(holders[0][name]) for part in holders):
            for part in holders:
                part[name] = part[name].variable.set_dims({dim: part.sizes[dim], **part[name].sizes})
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}
    return xr.concat(parts, dim, combine_attrs="drop_conflicts", **options)


def expected(path, group="/", **reader):
    """The dataset that a file, or a folder of files, should be served as."""
    files = sorted(path.glob("*.nc")) if path.is_dir() else [path]
    reader = reader or {"engine": "netcdf4"}
    with warnings.catch_warnings(action="ignore"):
        parts = [decoded(xr.open_dataset(file, group=group, decode_cf=False, **reader)) for file in files]
    want = parts[0] if len(parts) == 1 else _joined(parts)
    for name, variable in want.variables.items():
        encodings = [part[name].encoding for part in parts if name in part.variables]
        offsets = [abs(found.get("add_offset", 0)) for found in encodings if {"scale_factor", "add_offset"} & {*found}]
        # Unpacking in single or double precision differs in the last places of the value and of the offset.
        variable.encoding = {"rtol": 5e-7, "atol": 5e-7 * max(offsets)} if offsets else {}
    return want


def _in_calendar(date, calendar):
    """xarray relabels modern dates of the standard calendar as proleptic when it writes them."""
    return date.change_calendar(calendar) if date.calendar != calendar else date


def assert_same(got, want, what, rtol=0, atol=0):
    assert got.shape == want.shape, what
    if holds_dates(want):
        known = pd.notna(want.ravel())
        assert holds_dates(got), f"{what} holds no dates"
        np.testing.assert_array_equal(pd.notna(got.ravel()), known, what)
        pairs = zip(got.ravel()[known], want.ravel()[known], strict=True)
        gaps = [(_in_calendar(ours, theirs.calendar) - theirs).total_seconds() for ours, theirs in pairs]
        np.testing.assert_allclose(gaps, 0, atol=max(atol, 1e-3), err_msg=what)
    elif want.dtype.kind in "SUTO":
        got, want = ([v.decode("latin-1") if isinstance(v, bytes) else v for v in side.flat] for side in (got, want))
        assert got == want, what
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got.astype(want.dtype), want, rtol=rtol, atol=atol, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, what)


def expressible(want):
    """The variables other than compound and ragged ones, which Zarr clients lack."""
    return {
        name: variable
        for name, variable in want.variables.items()
        if variable.dtype.kind != "V" and not (variable.size and isinstance(variable.values.flat[0], np.ndarray))
    }


def assert_dataset(got, want):
    for name, variable in expressible(want).items():
        assert name in got.variables, f"{name} is not served"
        served = got.variables[name]
        assert_same(served.values, variable.values, name, **variable.encoding)
        if not any(dim.startswith("phony_dim_") for dim in variable.dims):
            assert served.dims == variable.dims, name
        for key in LABELS:
            if isinstance(label := variable.attrs.get(key), str) and label.isascii():
                assert served.attrs.get(key, "") == label, f"{key} of {name}"
    for name in set(got.coords) - set(want.variables):
        assert holds_dates(got[name].values), f"the files have no coordinate {name}"


def assert_view(url, want, group="/"):
    version = 2 if url.endswith("/zarr2") else 3
    got = decoded(xr.open_zarr(url, group=group, decode_cf=False, chunks=None, zarr_format=version, consolidated=True))
    assert_dataset(got, want)
    return got


def assert_series(dataset_url, want):
    """Checks a fullest and an emptiest cell of each variable on a regular grid."""
    axes = {want[name].attrs.get("units"): name for name in want.dims}
    lat, lon, dim = axes.get("degrees_north"), axes.get("degrees_east"), time_dim(want)
    for name, variable in want.items():
        if not {dim, lat, lon} <= set(variable.dims) or not holds_dates(want[dim].values):
            continue
        levels = {other: want.sizes[other] // 2 for other in set(variable.dims) - {dim, lat, lon}}
        cube = variable.isel(levels).transpose(dim, lat, lon)
        cube = cube.where(cube != DEFAULT_FILL) if cube.dtype.kind == "f" else cube.astype("f8")
        counts = cube.count(dim).values
        for count in {counts.min(), counts.max()}:
            cells = np.argwhere(counts == count)
            y, x = cells[len(cells) * 3 // 5]
            picks = {f"isel.{other}": index for other, index in levels.items()}
            got = series(dataset_url, var=name, lat=float(want[lat][y]), lon=float(want[lon][x]), **picks)
            assert_same(got.values(name), cube.values[:, y, x], f"series of {name}", **variable.encoding)
            assert_same(got.dates(want[dim].values[0].calendar), want[dim].values, "times of the series", atol=0.5)


def assert_served(dataset_url, want):
    """Checks both Zarr versions, a chunk shape that fits no source, and series."""
    assert_view(f"{dataset_url}/zarr2", want)
    got = assert_view(f"{dataset_url}/zarr", want)
    if shape := ",".join(f"{dim}={size // 2 + 1}" for dim, size in got.sizes.items() if size > 1):
        assert_view(f"{dataset_url}/rechunk/{shape}/zarr", want)
    assert_series(dataset_url, want)
