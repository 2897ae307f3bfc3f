"""Daily files for tests of a running server: four steps a day of one variable, `v`."""

import csv
import io
import re
from pathlib import Path

import netCDF4
import numpy as np

from support.server import Server, fetch

STEPS = 4
POINT = "series?var=v&lat=2&lon=3"


def write_day(folder: Path, day: int, *, shape=(6, 8), chunks=(1, 6, 8), dtype="i2", scale=0.5, seed=0) -> Path:
    """The grid has one cell a degree from 0, 0. The file appears whole, as it must in a watched folder."""
    folder.mkdir(exist_ok=True)
    path, draft = folder / f"day{day:03}.nc", folder.parent / f"{folder.name}.draft"
    with netCDF4.Dataset(draft, "w") as file:
        for name, values, units in [
            ("time", day + np.arange(STEPS) / STEPS, "days since 2020-01-01"),
            ("lat", np.arange(shape[0]), "degrees_north"),
            ("lon", np.arange(shape[1]), "degrees_east"),
        ]:
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis.units = units
            axis[:] = values
        variable = file.createVariable("v", dtype, ("time", "lat", "lon"), zlib=True, chunksizes=chunks, fill_value=-1)
        variable.scale_factor = scale
        variable[:] = np.random.default_rng([seed, day]).integers(0, 1000, (STEPS, *shape))
    return draft.replace(path)


def stored(folder: Path) -> np.ndarray:
    """Every value in the folder, as netCDF4 reads it."""

    def read(path):
        with netCDF4.Dataset(path) as file:
            return file["v"][:].filled(np.nan)

    return np.concatenate([read(path) for path in sorted(folder.glob("day*.nc"))])


def stored_point(folder: Path) -> list[float]:
    return stored(folder)[:, 2, 3].tolist()


def series_values(url: str) -> list[float]:
    reply = fetch(url)
    assert reply.status == 200, reply.text
    return [float(row["v"]) for row in csv.DictReader(io.StringIO(reply.text))]


def served_point(server: Server, id: str = "d") -> list[float]:
    return series_values(f"{server.dataset(id)}/{POINT}")


def metric(server: Server, name: str) -> float:
    """The sum over all labels."""
    found = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", fetch(f"{server.url}/metrics").text, re.MULTILINE)
    assert found, f"there is no metric {name}"
    return sum(map(float, found))
