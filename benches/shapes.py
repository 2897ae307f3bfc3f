"""Archives in shapes that the other benchmarks do not have. Each grows along one thing, by `scale`.

All cover latitudes 40 to 50 and longitudes 0 to 10, and have a variable `v0`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray
from scipy.io import netcdf_file

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
HOURS = {"units": "hours since 1950-01-01"}
PACKED = {"scale_factor": 0.01, "add_offset": 280.0}


def _field(*shape: int) -> NDArray[np.float32]:
    rng = np.random.default_rng(shape)
    waves = sum(np.sin(np.float32(axis) / 9) for axis in np.indices(shape, sparse=True))
    return np.asarray(500 * waves + 40 * rng.random(shape, dtype=np.float32), np.float32)


def _add(file: Any, name: str, dims: tuple[str, ...], values: NDArray[Any], attrs: dict[str, Any], **how: Any) -> None:
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    variable = file.createVariable(name, values.dtype, dims, **how)
    variable[:] = values
    for key, value in attrs.items():
        setattr(variable, key, value)


def _axes(file: Any, hours: NDArray[Any], side: int, **time_attrs: str) -> None:
    _add(file, "time", ("time",), hours.astype("f8"), HOURS | time_attrs)
    _add(file, "lat", ("lat",), np.linspace(40, 50, side), NORTH)
    _add(file, "lon", ("lon",), np.linspace(0, 10, side), EAST)


def files(out: Path, scale: float) -> None:
    """3,000 NetCDF-3 files of two steps."""
    values = _field(2, 16, 16)
    for number in range(int(3000 * scale)):
        with netcdf_file(out / f"{number}.nc", "w") as file:
            _axes(file, 2 * number + np.arange(2), 16)
            _add(file, "v0", ("time", "lat", "lon"), values + number, {})


def variables(out: Path, scale: float) -> None:
    """200 variables in each of three files."""
    values = _field(48, 16, 16)
    for number in range(3):
        with netCDF4.Dataset(out / f"{number}.nc", "w") as file:
            _axes(file, 48 * number + np.arange(48), 16)
            for each in range(max(1, int(200 * scale))):
                _add(file, f"v{each}", ("time", "lat", "lon"), values + each, {}, zlib=True, complevel=1)


def steps(out: Path, scale: float) -> None:
    """350,000 packed steps of 6×6 in one file, in the no-leap calendar."""
    count = int(350_000 * scale)
    with netCDF4.Dataset(out / "0.nc", "w") as file:
        _axes(file, np.arange(count), 6, calendar="noleap")
        values = _field(count, 6, 6).astype("i2")
        _add(file, "v0", ("time", "lat", "lon"), values, PACKED, zlib=True, complevel=1, chunksizes=(1000, 6, 6))


def mesh(out: Path, scale: float) -> None:
    """A curvilinear grid of 200,000 cells, in whole frames."""
    side = int((200_000 * scale) ** 0.5)
    y, x = np.indices((side, side)) / (side - 1)
    with netCDF4.Dataset(out / "0.nc", "w") as file:
        _add(file, "time", ("time",), np.arange(24.0), HOURS)
        _add(file, "lat", ("y", "x"), 39.5 + 10.5 * y + 0.5 * x, NORTH)
        _add(file, "lon", ("y", "x"), 10.5 * x - 0.5 * y**2, EAST)
        how = {"zlib": True, "complevel": 1, "chunksizes": (1, side, side)}
        _add(file, "v0", ("time", "y", "x"), _field(24, side, side), {"coordinates": "lat lon"}, **how)


def stations(out: Path, scale: float) -> None:
    """5,000 stations in no order, with time as the last dimension."""
    count, rng = int(5000 * scale), np.random.default_rng(0)
    with netCDF4.Dataset(out / "0.nc", "w") as file:
        _add(file, "time", ("time",), np.arange(1000.0), HOURS)
        _add(file, "lat", ("station",), rng.uniform(40, 50, count), NORTH)
        _add(file, "lon", ("station",), rng.uniform(0, 10, count), EAST)
        how = {"zlib": True, "complevel": 1, "chunksizes": (10, 1000)}
        _add(file, "v0", ("station", "time"), _field(count, 1000), {"coordinates": "lat lon"}, **how)


def pixels(out: Path, scale: float) -> None:
    """A regular grid of 400,000 uncompressed doubles, in a file for each of twelve steps."""
    side = int((400_000 * scale) ** 0.5)
    values = _field(1, side, side).astype("f8")
    for number in range(12):
        with netCDF4.Dataset(out / f"{number}.nc", "w") as file:
            _axes(file, np.array([number]), side)
            _add(file, "v0", ("time", "lat", "lon"), values + number, {})


SHAPES: dict[str, Callable[[Path, float], None]] = {
    shape.__name__: shape for shape in (files, variables, steps, mesh, stations, pixels)
}
