"""Series reduced over an area or resampled in time, against xarray."""

import json

import numpy as np
import pytest
import xarray as xr

from support.archives import at, field, netcdf, periods, put, timed
from support.client import ask, refusal, series
from support.oracle import expected
from support.server import serve

LAT, LON = np.arange(75, -20, -10.0), np.arange(0, 360, 30.0)
OPS = ["mean", "min", "max", "sum", "count"]
GEOJSON = {"Content-Type": "application/geo+json"}


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    """Packing differs between its files, a fifth of its cells are missing, and so is all of one step."""
    folder, rng = tmp_path_factory.mktemp("areas"), np.random.default_rng(0)
    for path, steps in periods(folder, [4, 3]):
        values = rng.integers(-500, 3000, (len(steps), len(LAT), len(LON)), "i2")
        values[rng.random(values.shape) < 0.2] = values[1] = -999
        with netcdf(path, steps, lat=LAT, lon=LON) as file:
            packing = {"scale_factor": 0.125 * len(steps), "add_offset": 10.0}
            put(file, "v", values, attrs=packing, fill_value=-999, chunksizes=(3, 4, 5), zlib=True)
    with serve(f"d={folder}") as server:
        yield server.dataset(), expected(folder)["v"]


def reduced(values, op, dims=("lat", "lon")):
    if op == "mean":
        return values.weighted(np.cos(np.radians(values["lat"]))).mean(dims)
    return values.sum(dims, min_count=1) if op == "sum" else getattr(values, op)(dims)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "box", [(20, 0, 130, 70), (30, 5, 60, 15), (-70, -15, 40, 50), (140, 10, -140, 90), (-180, -90, 180, 90)], ids=str
)
def test_a_box_takes_the_cells_whose_centres_it_holds(globe, box, op):
    dataset, values = globe
    west, south, east, north = box
    width = east - west if east >= west else east - west + 360
    inside = values.sel(lat=(south <= LAT) & (north >= LAT), lon=(LON - west) % 360 <= width)
    got = series(dataset, bbox=",".join(map(str, box)), op=op)
    np.testing.assert_allclose(got.values(), reduced(inside, op), rtol=1e-6)


def test_weights_can_be_turned_off(globe):
    dataset, values = globe
    got = series(dataset, bbox="0,-90,360,90", op="mean", weights="none")
    np.testing.assert_allclose(got.values(), values.mean(["lat", "lon"]), rtol=1e-6)


def ring(west, south, east, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def within(values, west, south, east, north):
    lon = (values["lon"] + 180) % 360 - 180
    return (west < lon) & (lon < east) & (south < values["lat"]) & (values["lat"] < north)


POLYGONS = {
    "triangle": (
        {"type": "Polygon", "coordinates": [[[-1, 0], [161, 0], [-1, 81], [-1, 0]]]},
        lambda values: (values["lat"] > 0) & (values["lon"] + 1 + 2 * values["lat"] < 162),
    ),
    "with a hole": (
        {"type": "Polygon", "coordinates": [ring(-100, -10, 100, 70), ring(-40, 10, 40, 40)]},
        lambda values: within(values, -100, -10, 100, 70) & ~within(values, -40, 10, 40, 40),
    ),
    "two parts": (
        {"type": "MultiPolygon", "coordinates": [[ring(10, 0, 70, 30)], [ring(-160, 40, -100, 80)]]},
        lambda values: within(values, 10, 0, 70, 30) | within(values, -160, 40, -100, 80),
    ),
    "overlapping parts": (
        {"type": "MultiPolygon", "coordinates": [[ring(10, 0, 100, 30)], [ring(40, 10, 130, 50)]]},
        lambda values: within(values, 10, 0, 100, 30) | within(values, 40, 10, 130, 50),
    ),
}


@pytest.mark.parametrize("op", ["mean", "count"])
@pytest.mark.parametrize("name", POLYGONS)
def test_a_posted_polygon(globe, name, op):
    (dataset, values), (geometry, inside) = globe, POLYGONS[name]
    body = json.dumps({"type": "Feature", "properties": None, "geometry": geometry}).encode()
    got = series(dataset, headers=GEOJSON, body=body, op=op)
    np.testing.assert_allclose(got.values(), reduced(values.where(inside(values)), op), rtol=1e-6)


def test_a_box_on_a_curvilinear_grid(tmp_path):
    y, x = np.mgrid[:8, :9]
    lat, lon, values = 40 + y + 0.3 * x, 5 + x - 0.4 * y, field(range(2), (8, 9))
    with timed(tmp_path / "d.nc", range(2)) as file:
        put(file, "lat", lat, ("y", "x"), {"units": "degrees_north"})
        put(file, "lon", lon, ("y", "x"), {"units": "degrees_east"})
        put(file, "v", values, ("time", "y", "x"), {"coordinates": "lat lon"})
    inside = (lon > 6.05) & (lon < 9.05) & (lat > 42.05) & (lat < 46.05)
    with serve(tmp_path / "d.nc") as server:
        got = series(server.dataset(), bbox="6.05,42.05,9.05,46.05", op="sum")
    np.testing.assert_array_equal(got.values(), values[:, inside].sum(axis=1))


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"bbox": "1,6,2,7", "op": "mean"}, "cell"),
        ({"bbox": "0,50,30,10", "op": "mean"}, "south"),
        ({"bbox": "0,10,30", "op": "mean"}, "bbox"),
        ({"bbox": "0,10,30,nan", "op": "mean"}, "bbox"),
        ({"bbox": "0,10,30,50", "op": "mode"}, "count"),
        ({"bbox": "0,10,30,50", "op": "mean", "lat": 5, "lon": 0}, "bbox"),
        ({"lat": 5, "lon": 0, "resample": "fortnight"}, "1mo"),
        ({"lat": 5, "lon": 0, "resample": "0d"}, "resample"),
        ({"lat": 5, "lon": 0, "resample": "1d", "resample_op": "mode"}, "mean"),
    ],
    ids=str,
)
def test_a_bad_area_or_period_is_400(globe, query, words):
    assert words in refusal(ask(globe[0], **query))


def test_an_area_is_reduced_before_it_is_resampled(globe):
    dataset, values = globe
    got = series(dataset, bbox="0,-90,360,90", op="max", resample="1mo", resample_op="mean")
    np.testing.assert_allclose(got.values(), [values.max(["lat", "lon"]).mean()], rtol=1e-6)


@pytest.fixture(scope="module", params=["standard", "360_day", "noleap"])
def long_pixel(request, tmp_path_factory):
    """Two days of 20-minute steps, then two years of 7-hour ones."""
    path = tmp_path_factory.mktemp("periods") / "d.nc"
    minutes = np.concatenate([20 * np.arange(144), 2880 + 420 * np.arange(2500)])
    values = np.random.default_rng(1).normal(5, 2, (len(minutes), 1, 1))
    values[::5] = values[200:210] = np.nan
    with netcdf(path, minutes, (1, 1), units="minutes since 2003-12-27 22:40", calendar=request.param) as file:
        put(file, "v", values)
    with serve(path) as server:
        yield server.dataset(), expected(path)["v"].squeeze(drop=True)


@pytest.mark.parametrize(
    ("period", "frequency", "op", "end"),
    [("1h", "h", "mean", "2003-12-28"), ("1d", "D", "sum", "2004-03"), ("1y", "YS", "mean", "2005")]
    + [("1mo", "MS", op, "2005") for op in OPS],
)
def test_resampling_follows_the_calendar(long_pixel, period, frequency, op, end):
    dataset, values = long_pixel
    with xr.set_options(use_flox=False):
        groups = values.sel(time=slice(None, end)).resample(time=frequency)
        want = groups.sum(min_count=1) if op == "sum" else getattr(groups, op)()
    got = series(dataset, resample=period, resample_op=op, end=end, **at(0, 0))
    assert got.times == [date.isoformat() for date in want["time"].values]
    np.testing.assert_allclose(got.values(), want, rtol=1e-9)


def test_a_polygon_in_the_query_equals_the_posted_one(globe):
    posted = series(globe[0], headers=GEOJSON, body=json.dumps(POLYGONS["triangle"][0]).encode(), op="max")
    assert series(globe[0], polygon="POLYGON ((-1 0, 161 0, -1 81, -1 0))", op="max").columns == posted.columns
