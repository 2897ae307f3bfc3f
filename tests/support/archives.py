"""Writes small archives with netCDF-C and h5py, so that test inputs owe nothing to zarrgate."""

import contextlib
import itertools
import math
import os

import h5py
import netCDF4
import numpy as np

DIMS = ("time", "lat", "lon")
DAYS = "days since 2003-01-01"
CLASSIC = "NETCDF3_CLASSIC"
GRID = (3, 4)
_DELAYS_NS = itertools.count(2 * 10**9, 2 * 10**9)


def ramp(shape, start=0, dtype="f4"):
    """Values that count up, so that a misplaced cell shows."""
    return (start + np.arange(math.prod(shape))).reshape(shape).astype(dtype)


def field(steps, grid=GRID, dtype="f4"):
    """The part at `steps` of one ramp that runs from 1 through a whole archive."""
    return ramp((len(steps), *grid), 1 + steps.start * math.prod(grid), dtype)


def periods(folder, lengths):
    """The path and time steps of each of several back-to-back files."""
    start = 0
    for number, length in enumerate(lengths):
        yield folder / f"{number:02}.nc", range(start, start + length)
        start += length


def latitudes(count):
    return 40 + 0.5 * np.arange(count)


def longitudes(count):
    return 10 + 0.5 * np.arange(count)


def at(y, x):
    """The query for a cell of the default grid."""
    return {"lat": 40 + 0.5 * y, "lon": 10 + 0.5 * x}


def put(file, name, values, dims=DIMS, attrs=None, **storage):
    """Stores `values` as they are, with no packing or masking, and declares any new dimension."""
    values = np.asarray(values)
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    variable = file.createVariable(name, str if values.dtype == object else values.dtype, dims, **storage)
    variable.set_auto_maskandscale(False)
    variable.setncatts(attrs or {})
    variable[...] = values
    return variable


@contextlib.contextmanager
def timed(path, times, *, units=DAYS, calendar=None, unlimited=False, format="NETCDF4", dim="time", **storage):
    """A new NetCDF file that holds only a time axis."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension(dim, None if unlimited else len(times))
        times = times if isinstance(times, np.ndarray) else np.array(times, "i4")
        put(file, dim, times, (dim,), {"units": units} | ({"calendar": calendar} if calendar else {}), **storage)
        yield file


@contextlib.contextmanager
def netcdf(path, times, grid=GRID, *, lat=None, lon=None, **time_options):
    """A new NetCDF file that holds time, lat and lon."""
    with timed(path, times, **time_options) as file:
        put(file, "lat", latitudes(grid[0]) if lat is None else lat, ("lat",), {"units": "degrees_north"})
        put(file, "lon", longitudes(grid[1]) if lon is None else lon, ("lon",), {"units": "degrees_east"})
        yield file


@contextlib.contextmanager
def hdf5(path, times, grid=GRID, **options):
    """A new file from h5py that holds time, lat and lon as dimension scales."""
    axes = [np.array(times, "i4"), latitudes(grid[0]), longitudes(grid[1])]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", track_order=True, **options) as file:
        for name, values, units in zip(DIMS, axes, [DAYS, "degrees_north", "degrees_east"], strict=True):
            scale = file.create_dataset(name, data=values)
            scale.make_scale(name)
            scale.attrs["units"] = np.bytes_(units)
        yield file


def put_hdf5(file, name, values, **storage):
    dataset = file.create_dataset(name, data=values, **storage)
    for axis, dim in zip(dataset.dims, DIMS, strict=True):
        axis.attach_scale(file[dim])
    return dataset


def write_period(path, steps, values, attrs=None, **storage):
    """One file with the variable `v`, deflated in 4 by 4 patches unless `storage` says otherwise."""
    chunks = (len(steps), *np.minimum(values.shape[1:], 4))
    with netcdf(path, steps, values.shape[1:]) as file:
        put(file, "v", values, attrs={"units": "K", **(attrs or {})}, **{"zlib": True, "chunksizes": chunks, **storage})


def write_regular(folder, files=3, steps=4, grid=(6, 8), **storage):
    """An archive whose files are all alike. Returns the values of `v`."""
    for path, period in periods(folder, [steps] * files):
        write_period(path, period, field(period, grid), **storage)
    return field(range(files * steps), grid)


def touch_later(path):
    """Moves a file's time on, so that a change shows however coarse the file system's clock is."""
    modified = path.stat().st_mtime_ns + next(_DELAYS_NS)
    os.utime(path, ns=(modified, modified))


def cut(path, share=0.5):
    os.truncate(path, int(path.stat().st_size * share))


def flip(path, offset):
    """Inverts one byte in place."""
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))
