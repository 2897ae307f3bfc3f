"""Every feature at ten times the size.

Each feature runs on the six archives of `benches/shapes.py`, and again when they have ten times the files, variables,
steps, curvilinear cells, stations or pixels. Where the grid grows, so do the lists of points (2,000 and 20,000) and the
corners of the polygon (200 and 2,000). Each row gives the archive on which the feature is slowest at the large size,
and the most that its time grew on any. Growth is counted from at least 5 ms. Requests go to one server in the order of
the table, so all but the first few find something cached.
"""

import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from clients import body, curl
from harness import MB, Bench, Row, figure, number, peak_rss, preload, timed, verdict
from shapes import SHAPES

FORMATS = ("arrow", "csv", "json", "parquet")
POINT, BOX = "lat=45&lon=5", "bbox=1,41,9,49"
GRIDS = ("mesh", "stations", "pixels")
MEMORY = 2 << 30
MOST_GROWTH = 15


def write(shape: str, scale: float, out: Path) -> None:
    out.mkdir()
    SHAPES[shape](out, scale)


def posted(folder: Path, name: str, text: str) -> tuple[str, ...]:
    (folder / name).write_text(text)
    return "--data-binary", f"@{folder / name}"


def requests(url: str, points: int, folder: Path) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each feature's name, path and curl options."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, max(points // 10, 8))
    places = posted(
        folder, "p.csv", "lat,lon\n" + "\n".join(f"{41 + y},{1 + x}" for y, x in 8 * rng.random((points, 2)))
    )
    ring = np.transpose([5 + 4 * np.cos(angles), 45 + 4 * np.sin(angles)]).tolist()
    polygon = posted(folder, "a.json", json.dumps({"type": "Polygon", "coordinates": [ring]}))
    yield "Description", "", ()
    yield "Zarr metadata", "/zarr/zarr.json", ()
    first = "v0/c" + "/0" * len(json.loads(body(f"{url}/zarr/v0/zarr.json"))["shape"])
    yield "Stored chunk", f"/zarr/{first}", ()
    yield "Pixel, first touch", f"/series?var=v0&{POINT}&format=arrow", ()
    for format in FORMATS:
        yield f"Pixel as {format}", f"/series?var=v0&{POINT}&format={format}", ()
        yield f"Points as {format}", f"/series?var=v0&format={format}&end=1950-01-02", places
    yield "Pixel as gzipped csv", f"/series?var=v0&{POINT}", ("-H", "Accept-Encoding: gzip")
    yield "Pixel of every variable", f"/series?{POINT}", ()
    yield "Pixel, resampled", f"/series?var=v0&{POINT}&resample=1d", ()
    yield "Pixel, some hours", f"/series?var=v0&{POINT}&hours=0,3,6,9", ()
    yield "Box mean", f"/series?var=v0&{BOX}&format=arrow", ()
    yield "Polygon mean", "/series?var=v0&format=arrow", polygon
    yield "`timeseries` metadata", "/rechunk/timeseries/zarr/zarr.json", ()
    yield "`timeseries` chunk", f"/rechunk/timeseries/zarr/{first}", ()
    for op in ("mean", "p95"):
        yield f"Chunk of a {op}", f"/reduce/op={op}/zarr/{first[:-2]}", ()
    yield "Subset", f"/subset?var=v0&{BOX}", ()
    yield "Subset, some hours", f"/subset?var=v0&{BOX}&hours=0,3,6,9", ()
    yield "Map", "/map.png?var=v0&width=800", ()
    yield "EDR collection", "/edr", ()
    yield "EDR position", f"/edr/position?parameter-name=v0&coords={quote('POINT(5 45)')}", ()
    yield "EDR cube", "/edr/cube?parameter-name=v0&bbox=3.9,43.9,5.4,45.4", ()


def measure(bench: Bench, archive: Path, points: int) -> Iterator[tuple[str, float]]:
    """Seconds for each feature, and bytes for each name that starts with `Peak`."""
    folder = bench.folder()
    index = (folder / "d.parq", "--allow", archive)
    commands = {
        "index": ("index", archive, "-o", index[0]),
        "index --update": ("index", archive, "-o", index[0], "--update"),
        "inspect": ("inspect", archive),
        "verify --decode": ("verify", *index, "--decode"),
        "series": ("series", *index, "--var", "v0", "--lat", 45, "--lon", 5),
        "warm": ("warm", *index),
        "export --chunks timeseries": ("export", *index, folder / "out.zarr", "--chunks", "timeseries"),
        "export OUT.nc": ("export", *index, folder / "out.nc"),
    }
    for name, command in commands.items():
        done = bench.zarrgate(*command)
        yield f"`{name}`", done.seconds
        yield "Peak memory of a command", done.peak_bytes
    serving = bench.serve(*index)
    seconds, server = timed(serving.__enter__)
    try:
        yield "Ready", seconds
        for name, path, options in requests(server.dataset(), points, folder):
            yield name, curl([server.dataset() + path], *options)[0].seconds
        yield "Peak memory of the server", peak_rss(server.process.pid)
    finally:
        serving.__exit__(None, None, None)
        shutil.rmtree(folder)


def run(bench: Bench) -> None:
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0.0]))
    for shape in SHAPES:
        for large, times in enumerate((1, 10)):
            scale = times * bench.size(1, 0.05)
            archive = preload(bench.cached(f"{shape}-{times}", partial(write, shape, scale)))
            for name, value in measure(bench, archive, int(2000 * (scale if shape in GRIDS else 0.1))):
                figures[name][shape][large] = max(value, figures[name][shape][large])
    for name, by_shape in figures.items():
        unit = "B" if name.startswith("Peak") else "s"
        every = (f"{shape} {figure(a, unit)}, {figure(b, unit)}" for shape, (a, b) in by_shape.items())
        print(f"{name}: {'; '.join(every)}", file=sys.stderr)
        slowest, (small, large_value) = max(by_shape.items(), key=lambda each: each[1][1])
        growth, grower = max((b / max(a, 0.005), shape) for shape, (a, b) in by_shape.items())
        ours = f"`{slowest}`: {figure(small, unit)}, then {figure(large_value, unit)}"
        target, met = f"at most {MOST_GROWTH}×", growth <= MOST_GROWTH
        if unit == "B":
            target, met = f"at most {figure(MEMORY + 100 * MB, unit)}", large_value <= MEMORY + 100 * MB
        bench.rows.append(Row(name, ours, "", f"{number(growth)}× on `{grower}`", target, verdict(met)))
