"""Synthetic archives with the structure of the real ones that zarrgate serves.

The files come from netCDF-C and zarr-python, so they are independent of our writers. Values are a daily cycle under
drifting clouds plus sensor noise, which deflates about as well as satellite data does.
"""

import datetime as dt
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import netCDF4
import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from scipy.ndimage import zoom

START = dt.datetime(2000, 1, 1)


@dataclass(frozen=True)
class Spec:
    """How to write one archive: `write(spec, n)` makes its n-th file under `out`."""

    write: "Callable[[Spec, int], None]"
    variable: str
    files: int
    shape: tuple[int, int]
    chunks: tuple[int, ...] = ()
    out: Path = Path()


def weather(spec: Spec, index: int, steps: int) -> NDArray[Any]:
    """A smooth random field in 0..1 with pixel noise, shaped (steps, ny, nx)."""
    rng = np.random.default_rng([0, index])
    ny, nx = spec.shape
    coarse = rng.random((ny // 8 + 2, (nx + steps) // 8 + 2), dtype=np.float32)
    sheet = zoom(coarse, 8, order=1)
    field = np.stack([sheet[:ny, t : t + nx] for t in range(steps)])
    return np.asarray(field * 0.97 + rng.random(field.shape, dtype=np.float32) * 0.03)


def axis(nc: netCDF4.Dataset, name: str, values: NDArray[Any], unlimited: bool = False, **attrs: str) -> None:
    nc.createDimension(name, None if unlimited else len(values))
    var = nc.createVariable(name, values.dtype, (name,))
    var.setncatts(attrs)
    var[:] = values


def deflated(chunks: tuple[int, ...], shape: tuple[int, ...]) -> dict[str, Any]:
    return {"zlib": True, "complevel": 4, "chunksizes": np.minimum(chunks, shape)}


def sarah_day(spec: Spec, day: int, chunks: tuple[int, ...], shuffle: bool) -> None:
    ny, nx = spec.shape
    date = START + dt.timedelta(day)
    season = np.cos(2 * np.pi * (date.timetuple().tm_yday - 172) / 365)
    sun = np.clip(np.cos(2 * np.pi * (np.arange(48) - 22) / 48) + 0.25 * season, 0, None) * 800
    sis = (sun[:, None, None] * (0.25 + 0.75 * weather(spec, day, 48))).astype("i2")
    if day % 17 == 5:
        sis[20] = -999  # a lost satellite slot
    with netCDF4.Dataset(spec.out / f"SISin{date:%Y%m%d}0000.nc", "w", format="NETCDF4_CLASSIC") as nc:
        nc.setncatts({"Conventions": "CF-1.7", "title": "Synthetic surface irradiance"})
        days = (date - dt.datetime(1983, 1, 1)).days + np.arange(48) / 48
        axis(nc, "time", days, True, standard_name="time", units="days since 1983-01-01 00:00:00", calendar="standard")
        axis(nc, "lat", (35.525 + 0.05 * np.arange(ny)).astype("f4"), standard_name="latitude", units="degrees_north")
        axis(nc, "lon", (6.675 + 0.05 * np.arange(nx)).astype("f4"), standard_name="longitude", units="degrees_east")
        var = nc.createVariable(
            "SIS", "i2", ("time", "lat", "lon"), fill_value=-999, shuffle=shuffle, **deflated(chunks, sis.shape)
        )
        var.setncatts({"standard_name": "surface_downwelling_shortwave_flux_in_air", "units": "W m-2"})
        var.set_auto_maskandscale(False)
        var[:] = sis


def sarah(spec: Spec, day: int) -> None:
    """Half-hourly daily files, all with one chunk shape."""
    sarah_day(spec, day, spec.chunks, shuffle=True)


def sarah_mixed(spec: Spec, day: int) -> None:
    """The archive as published: quarter frames, then single rows, then whole frames."""
    ny, nx = spec.shape
    era = day / spec.files
    chunks = (1, ny // 2, nx // 2) if era < 0.3 else (1, 1, nx) if era < 0.9 else (1, ny, nx)
    sarah_day(spec, day, chunks, shuffle=era >= 0.9)


def gridmet(spec: Spec, index: int) -> None:
    """Yearly files of 365 or 366 days, which the time chunk does not divide; latitude descends."""
    ny, nx = spec.shape
    first = dt.date(1979 + index, 1, 1)
    steps = (dt.date(first.year + 1, 1, 1) - first).days
    burn = (weather(spec, index, steps) * 1200).astype("u2")
    burn[:, : ny // 5, : nx // 7] = 32767  # ocean
    with netCDF4.Dataset(spec.out / f"bi_{first.year}.nc", "w") as nc:
        days = (first - dt.date(1900, 1, 1)).days + np.arange(steps, dtype="f8")
        axis(nc, "lon", -124.7666666 + np.arange(nx) / 24, units="degrees_east")
        axis(nc, "lat", 49.4 - np.arange(ny) / 24, units="degrees_north")
        axis(nc, "day", days, units="days since 1900-01-01 00:00:00", calendar="gregorian")
        axis(nc, "crs", np.array([3], "u2"), grid_mapping_name="latitude_longitude")
        var = nc.createVariable(
            "burning_index_g", "u2", ("day", "lat", "lon"), fill_value=32767, **deflated(spec.chunks, burn.shape)
        )
        var.setncatts({"units": "Unitless", "scale_factor": 0.1, "add_offset": 0.0})
        var.set_auto_maskandscale(False)
        var[:] = burn


def era5(spec: Spec, index: int) -> None:
    """NetCDF-3 files, each with its own packing and time epoch; longitude runs 0..360."""
    ny, nx = spec.shape
    first = START + dt.timedelta(10 * index)
    field = weather(spec, index, 240).astype("f8")
    with netCDF4.Dataset(spec.out / f"era5_{first:%Y%m%d}.nc", "w", format="NETCDF3_64BIT_OFFSET") as nc:
        axis(nc, "longitude", np.linspace(0, 360, nx, endpoint=False, dtype="f4"), units="degrees_east")
        axis(nc, "latitude", np.linspace(90, -90, ny, dtype="f4"), units="degrees_north")
        axis(nc, "time", np.arange(240, dtype="i4"), True, units=f"hours since {first}", calendar="gregorian")
        for name, units, values in [("t2m", "K", 250 + 3 * index + 40 * field), ("u10", "m s**-1", 30 * field - 15)]:
            var = nc.createVariable(name, "i2", ("time", "latitude", "longitude"), fill_value=-32767)
            low, high = values.min(), values.max()
            var.setncatts({"units": units, "scale_factor": (high - low) / 65000, "add_offset": (high + low) / 2})
            var[:] = values


def wrf(spec: Spec, hour: int) -> None:
    """One step a file on a curvilinear grid; x and y are declared but never written."""
    ny, nx = spec.shape
    j, i = np.meshgrid(np.linspace(-1, 1, ny), np.linspace(-1, 1, nx), indexing="ij")
    field = weather(spec, hour, 1)
    with netCDF4.Dataset(spec.out / f"WRFDETAR_01H_20221231_12_{hour:03}.nc", "w") as nc:
        axis(nc, "time", np.array([hour], "f8"), units="hours since 2022-12-31 12:00:00")
        for name, size in [("y", ny), ("x", nx)]:
            nc.createDimension(name, size)
            nc.createVariable(name, "f4", (name,))
        for name, units, values in [
            ("lat", "degrees_north", -35 + 21 * j + 2 * i**2),
            ("lon", "degrees_east", -65 + 23 * i * (1 - 0.26 * j)),
        ]:
            var = nc.createVariable(name, "f4", ("y", "x"), zlib=True)
            var.units = units
            var[:] = values
        nc.createVariable("Lambert_Conformal", "f4", ()).grid_mapping_name = "lambert_conformal_conic"
        for name, units, values in [("T2", "degC", 35 * field), ("HR2", "percent", 100 * (1 - field))]:
            var = nc.createVariable(name, "f4", ("time", "y", "x"), **deflated(spec.chunks, values.shape))
            var.setncatts({"units": units, "coordinates": "lat lon", "grid_mapping": "Lambert_Conformal"})
            var[:] = values


def hrrr(spec: Spec, hour: int) -> None:
    """One Zarr v2 store an hour, float16 under Blosc; the time is only in the store's name."""
    valid = dt.datetime(2016, 9, 1) + dt.timedelta(hours=hour)
    group = zarr.open_group(spec.out / f"{valid:%Y%m%d_%H}z_anl.zarr", mode="w", zarr_format=2)
    dims = ["projection_y_coordinate", "projection_x_coordinate"]
    for name, size in zip(dims, spec.shape, strict=True):
        group.create_array(
            name, data=3000.0 * np.arange(size), fill_value=None, attributes={"_ARRAY_DIMENSIONS": [name]}
        )
    group.create_array(
        "GUST",
        data=(30 * weather(spec, hour, 1)[0] ** 2).astype("f2"),
        chunks=spec.chunks[1:],
        compressors=numcodecs.Blosc("lz4", 9, numcodecs.Blosc.SHUFFLE),
        fill_value=-9999.0,
        attributes={"_ARRAY_DIMENSIONS": dims, "units": "m s-1"},
    )


KINDS = {
    "sarah": Spec(sarah, "SIS", 366, (232, 238), (48, 32, 32)),
    "sarah-long": Spec(sarah, "SIS", 7305, (32, 64), (48, 32, 32)),
    "sarah-mixed": Spec(sarah_mixed, "SIS", 60, (232, 238)),
    "sarah-frames": Spec(sarah_mixed, "SIS", 10, (2600, 2600)),
    "gridmet": Spec(gridmet, "burning_index_g", 4, (195, 462), (61, 98, 231)),
    "era5": Spec(era5, "t2m", 12, (73, 144)),
    "wrf": Spec(wrf, "T2", 24, (312, 250), (1, 312, 250)),
    "hrrr": Spec(hrrr, "GUST", 720, (300, 450), (1, 150, 150)),
}


def tiny(spec: Spec) -> Spec:
    """The same layout at a size that only shows that a benchmark runs."""
    return replace(spec, files=min(spec.files, 10), shape=(min(spec.shape[0], 40), min(spec.shape[1], 64)))


def write_archive(spec: Spec, out: Path) -> None:
    out.mkdir()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(spec.write, replace(spec, out=out)), range(spec.files)))
