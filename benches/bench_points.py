"""Many points, and an area mean.

On `sarah` (17,568 steps of 232×238), from a new server with an empty cache, as Arrow. The 1,000 scattered points are
posted as CSV; their limit is a C program that inflates each chunk that they need, once, on every core. The mean is over
100×100 cells and weighted by area; xarray reads through kerchunk's index with dask's threads, in chunks of 30 files.
"""

import numpy as np

import floor
import peers
import sarah
from clients import arrow_column, body, curl
from harness import Bench, timed

KIND = "sarah"


def points(bench: Bench, index: tuple[object, ...]) -> None:
    cells, listing = sarah.scattered(bench, KIND, 1000), bench.folder() / "points.csv"
    listing.write_text("lat,lon\n" + "".join("{},{}\n".format(*sarah.place(*cell)) for cell in cells))
    table, (_, height, width) = floor.chunk_table(bench, KIND), bench.spec(KIND).chunks
    needed = table[table.set_index(["y", "x"]).index.isin({(y // height, x // width) for y, x in cells})]
    limit = floor.inflate_seconds(bench, KIND, needed)
    expected = sarah.h5py_pixel(bench.data / KIND, *cells[-1])

    def cold() -> float:
        with bench.serve(*index) as server:
            url = f"{server.dataset()}/series?var=SIS&format=arrow"
            (transfer,) = curl([url], "-H", "Content-Type: text/csv", "--data-binary", f"@{listing}")
            values = arrow_column(body(url, listing.read_bytes()))
        np.testing.assert_array_equal(values.reshape(len(cells), -1)[-1], expected)
        return transfer.seconds

    bench.compare("1,000 scattered points", bench.median_of(cold, 1), "libdeflate alone", limit, within=1.5)


def area_mean(bench: Bench, index: tuple[object, ...]) -> None:
    box = bench.size(slice(50, 150), slice(5, 35))
    cells = peers.open_kerchunk(peers.kerchunk_index(bench, KIND))["SIS"][:, box, box]
    lazy = cells.chunk(time=30 * sarah.STEPS_PER_FILE).weighted(np.cos(np.deg2rad(cells.lat))).mean(("lat", "lon"))
    theirs, expected = timed(lazy.compute)

    def cold() -> float:
        with bench.serve(*index) as server:
            seconds, reply = timed(lambda: body(server.url + sarah.area_path(box, box)))
        np.testing.assert_allclose(arrow_column(reply), expected, rtol=1e-4)
        return seconds

    bench.compare("Area mean", bench.median_of(cold), "xarray with dask", theirs, faster=5)


def run(bench: Bench) -> None:
    index = bench.indexed(KIND)
    points(bench, index)
    area_mean(bench, index)
