"""Writes sample/, the synthetic archive behind `zarrgate serve --demo`: four June days over Europe, hourly.

Run it from anywhere: python tests/support/make_sample.py
"""

import datetime
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

type Field = NDArray[np.float64]

FIRST_DAY = datetime.date(2024, 6, 19)
# One shape a day, because the files of real archives differ in this way.
CHUNK_SHAPES = [(1, 40, 56), (24, 10, 14), (6, 20, 28), (24, 40, 56)]
LATITUDES = np.round(36.1 + 0.5 * np.arange(40), 1)
LONGITUDES = np.round(-4.8 + 0.5 * np.arange(56), 1)
LAT, LON = LATITUDES[:, None], LONGITUDES[None, :]
FILL = -999


def bump(lat: Field | float, lon: Field | float, height_degrees: float, width_degrees: float) -> Field:
    return np.asarray(np.exp(-(((LAT - lat) / height_degrees) ** 2) - ((LON - lon) / width_degrees) ** 2))


def cloud_cover(hours: Field) -> Field:
    """A wavy front and two lows that drift east."""
    front = np.exp(-(((LON + 8 - 0.35 * hours - 0.7 * (LAT - 46) - 2 * np.sin(LAT / 2.2)) / 2.5) ** 2))
    lows = bump(52.0, 4 + 0.2 * hours, 3, 5) + 0.8 * bump(39 + 0.06 * hours, 0.3 * hours - 10, 2.5, 4)
    return np.asarray(1 - np.exp(-1.6 * (front + lows)))


def irradiance(hours: Field) -> Field:
    declination, latitude = np.radians(23.4), np.radians(LAT)
    hour_angle = np.radians(15 * (hours - 12) + LON)
    sun = np.sin(latitude) * np.sin(declination) + np.cos(latitude) * np.cos(declination) * np.cos(hour_angle)
    return np.asarray(1060 * np.maximum(sun, 0) ** 1.2 * (1 - 0.8 * cloud_cover(hours)))


def temperature(hours: Field) -> Field:
    mountains = bump(46.5, 10.0, 0.9, 3.5) + 0.6 * bump(42.7, 0.7, 0.6, 2)
    daily = np.cos(np.radians(15 * (hours - 15) + LON))
    clouds = cloud_cover(hours)
    return np.asarray(299 - 0.55 * (LAT - 36) - 11 * mountains + (6 - 4 * clouds) * daily - 3 * clouds)


def write_day(folder: Path, number: int, chunks: tuple[int, int, int]) -> None:
    day = FIRST_DAY + datetime.timedelta(days=number)
    steps = 24.0 * number + np.arange(24.0)
    hours = steps[:, None, None]
    with netCDF4.Dataset(folder / f"sample_{day:%Y%m%d}.nc", "w") as file:
        file.setncatts({"title": "zarrgate sample", "source": "Synthetic; not observations", "Conventions": "CF-1.8"})
        for name, values, standard_name, units in [
            ("time", steps, "time", f"hours since {FIRST_DAY} 00:00:00"),
            ("lat", LATITUDES, "latitude", "degrees_north"),
            ("lon", LONGITUDES, "longitude", "degrees_east"),
        ]:
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis.setncatts({"standard_name": standard_name, "units": units})
            axis[:] = values

        def write_field(name: str, stored: Field, **attributes: str | float) -> None:
            variable = file.createVariable(
                name, "i2", ("time", "lat", "lon"), zlib=True, complevel=9, chunksizes=chunks, fill_value=FILL
            )
            variable.setncatts(attributes)
            variable.set_auto_maskandscale(False)
            variable[:] = np.round(stored)

        unseen_corner = LAT - 0.6 * LON > 55.5
        write_field(
            "SIS",
            np.where(unseen_corner, FILL, irradiance(hours)),
            standard_name="surface_downwelling_shortwave_flux_in_air",
            long_name="Surface incoming shortwave radiation",
            units="W m-2",
        )
        write_field(
            "T2M",
            (temperature(hours) - 280) / 0.125,
            standard_name="air_temperature",
            long_name="Air temperature at 2 m",
            units="K",
            scale_factor=0.125,
            add_offset=280.0,
        )


if __name__ == "__main__":
    for number, chunks in enumerate(CHUNK_SHAPES):
        write_day(Path(__file__).resolve().parents[2] / "sample", number, chunks)
