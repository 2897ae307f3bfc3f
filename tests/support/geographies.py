"""One small dataset for each way of lying on the Earth, for the tests of maps and of EDR."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from support.server import SAMPLE, Server, serve

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
MARKUP = "<img src=x onerror=alert(1)>'\"$(echo x)"
ODD_NAME = "=x<b>'$(y)&z"


def noise(*shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).uniform(-50, 50, shape).astype("f4")


def hours(count: int, calendar: str = "standard") -> tuple[str, np.typing.NDArray[np.float64], dict[str, str]]:
    return "time", 6.0 * np.arange(count), {"units": "hours since 2001-02-28", "calendar": calendar}


def geographies() -> dict[str, xr.Dataset]:
    globe = {"lat": ("lat", np.arange(85.0, -90, -10), NORTH), "lon": ("lon", np.arange(0.0, 360, 10), EAST)}
    patch = {"lat": ("lat", [10.0, 11, 12], NORTH), "lon": ("lon", [20.0, 21, 22, 23], EAST)}
    level = ("level", [1000.0, 850, 500], {"units": "hPa", "positive": "down"})
    row, column = np.mgrid[:12, :15]
    tilted = {"lat": (("y", "x"), 40 + row + 0.3 * column, NORTH), "lon": (("y", "x"), column - 0.3 * row, EAST)}
    sites = {"lat": ("site", [50.0, 52, 47, 55], NORTH), "lon": ("site", [4.0, 13, 8, -3], EAST)}
    cube = ("time", "lat", "lon")
    return {
        "globe": xr.Dataset(
            {"v": (("time", "level", "lat", "lon"), noise(4, 3, 18, 36)), "still": (("lat", "lon"), noise(18, 36))},
            {"time": hours(4), "level": level, **globe},
        ),
        "transposed": xr.Dataset({"v": (("lon", "time", "lat"), noise(4, 5, 3))}, {"time": hours(5), **patch}),
        "tilted": xr.Dataset({"v": (("time", "y", "x"), noise(3, 12, 15))}, {"time": hours(3), **tilted}),
        "stations": xr.Dataset({"v": (("site", "time"), noise(4, 6))}, {"time": hours(6), **sites}),
        "projected": xr.Dataset(
            {"v": (("time", "y", "x"), noise(3, 5, 7))},
            {"time": hours(3), "y": -3000.0 * np.arange(5), "x": 3000.0 * np.arange(7)},
        ),
        "mast": xr.Dataset({"v": ("time", noise(9))}, {"time": hours(9)}),
        "model": xr.Dataset({"v": (cube, noise(16, 3, 4))}, {"time": hours(16, "360_day"), **patch}),
        "odd": xr.Dataset(
            {f"v{ODD_NAME}": (cube, noise(2, 3, 4), {"long_name": MARKUP, "units": MARKUP})},
            {"time": hours(2), **patch},
            {"title": MARKUP},
        ),
    }


@dataclass(frozen=True)
class World:
    server: Server
    sources: dict[str, xr.Dataset]


def load_sample() -> xr.Dataset:
    return xr.concat([xr.load_dataset(path) for path in sorted(SAMPLE.glob("*.nc"))], "time")


@contextlib.contextmanager
def serve_world(folder: Path, *options: str, **more: xr.Dataset) -> Iterator[World]:
    """Serves the sample and every geography, beside what xarray reads from the same files."""
    sources, arguments = {"sample": load_sample()}, [f"sample={SAMPLE}"]
    for name, dataset in (geographies() | more).items():
        dataset.to_netcdf(folder / f"{name}.nc")
        sources[name] = xr.load_dataset(folder / f"{name}.nc")
        arguments.append(f"{name}={folder / name}.nc")
    with serve(*arguments, *options) as server:
        yield World(server, sources)
