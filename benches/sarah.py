"""The places and the true values of the SARAH-like archives, as h5py reads them."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from harness import Bench

LONG = "sarah-long"
FILL = -999
STEPS_PER_FILE = 48


def place(y: float, x: float) -> tuple[float, float]:
    """The latitude and longitude of a cell."""
    return round(35.525 + 0.05 * y, 4), round(6.675 + 0.05 * x, 4)


def pixel_path(y: int, x: int, format: str = "arrow") -> str:
    lat, lon = place(y, x)
    return f"/datasets/d/series?var=SIS&lat={lat}&lon={lon}&format={format}"


def area_path(rows: slice, columns: slice) -> str:
    """The area-weighted mean of a box of cells."""
    (south, west), (north, east) = (
        place(rows.start - 0.5, columns.start - 0.5),
        place(rows.stop - 0.5, columns.stop - 0.5),
    )
    return f"/datasets/d/series?var=SIS&bbox={west},{south},{east},{north}&op=mean&format=arrow"


def scattered(bench: Bench, kind: str, count: int) -> list[tuple[int, int]]:
    """Different cells, the same in every run."""
    height, width = bench.spec(kind).shape
    return [divmod(int(cell), width) for cell in np.random.default_rng(0).choice(height * width, count, replace=False)]


def masked(stored: NDArray[Any]) -> NDArray[Any]:
    return np.where(stored == FILL, np.float32("nan"), stored)


def h5py_pixel(folder: Path, y: int, x: int) -> NDArray[Any]:
    """The loop that one would write with no index."""
    days = []
    for path in sorted(folder.iterdir()):
        with h5py.File(path) as file:
            days.append(file["SIS"][:, y, x])
    return masked(np.concatenate(days))


def long_values(bench: Bench) -> NDArray[np.int16]:
    """Every stored value of `sarah-long`, by latitude, longitude and time."""

    def make(out: Path) -> None:
        spec = bench.spec(LONG)
        values = np.empty((*spec.shape, spec.files, STEPS_PER_FILE), "i2")
        for day, path in enumerate(sorted(bench.archive(LONG).iterdir())):
            with h5py.File(path) as file:
                values[:, :, day] = file["SIS"][:].transpose(1, 2, 0)
        np.save(out, values.reshape(*spec.shape, -1))

    return np.asarray(np.load(bench.cached(f"{LONG}.npy", make), mmap_mode="r"))
