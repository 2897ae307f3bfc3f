"""OGC API EDR: replies are checked by covjson-pydantic and edr-pydantic, and their values against xarray."""

import io
import urllib.parse

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from covjson_pydantic.coverage import Coverage
from edr_pydantic.capabilities import ConformanceModel, LandingPageModel
from edr_pydantic.collections import Collection, Collections

from support.geographies import ODD_NAME, geographies, serve_world
from support.server import SAMPLE, fetch, serve

TURIN = "POINT(7.72 45.08)"
TRIANGLE = "POLYGON((5 44,9 44,5 48,5 44))"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with serve_world(tmp_path_factory.mktemp("world")) as world:
        yield world


def ask(world, dataset, kind, status=200, **query):
    query = {name.replace("_", "-"): value for name, value in query.items()}
    reply = fetch(f"{world.server.dataset(dataset)}/edr/{kind}?{urllib.parse.urlencode(query)}")
    assert reply.status == status, reply.body
    return reply


def as_rows(reply):
    """A valid coverage as a table with a row for each time and place."""
    assert reply.headers["Content-Type"] == "application/prs.coverage+json"
    Coverage.model_validate_json(reply.body)
    coverage = reply.json()
    axes, ranges = coverage["domain"]["axes"], coverage["ranges"]
    names = next(iter(ranges.values()))["axisNames"]
    labels = [[tuple(value) if name == "composite" else value for value in axes[name]["values"]] for name in names]
    rows = pd.MultiIndex.from_product(labels, names=names).to_frame(index=False)
    if "composite" in names:
        rows[axes["composite"]["coordinates"]] = rows.pop("composite").tolist()
    for name in {"x", "y", "t"} & axes.keys() - set(names):
        (rows[name],) = axes[name]["values"]
    rows = rows.rename(columns={"x": "lon", "y": "lat", "t": "time"})
    return rows.assign(**{name: np.array(values["values"], float) for name, values in ranges.items()})


def assert_rows_are(rows, want):
    """`want` is what xarray selects. The order of rows and the longitude convention do not matter."""
    keys = [key for key in ("time", "lat", "lon") if key in rows]
    tables = []
    for table in rows, want.to_dataframe().reset_index():
        table = table.assign(lon=table.lon.round(6) % 360, lat=table.lat.round(6))
        if "time" in keys:
            table["time"] = pd.to_datetime(table.time, utc=True).dt.as_unit("s")
        tables.append(table[[*keys, *want.data_vars]].sort_values(keys, ignore_index=True))
    assert len(rows) > 0
    pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=1e-6)


def read(world, dataset, kind, f, **query):
    reply = ask(world, dataset, kind, f=f, **query)
    return pd.read_csv(io.BytesIO(reply.body)) if f == "csv" else as_rows(reply)


def cells_where(dataset, inside):
    cells = dataset.stack(cell=inside.dims).reset_index("cell")
    return cells.isel(cell=inside.values.ravel())


formats = pytest.mark.parametrize("f", ["cf_covjson", "csv"])


@formats
def test_a_position_gives_every_variable_of_the_nearest_cell(world, f):
    rows = read(world, "sample", "position", f, coords=TURIN)
    assert_rows_are(rows, world.sources["sample"].sel(lon=7.72, lat=45.08, method="nearest"))


@formats
def test_several_positions_come_in_one_reply(world, f):
    rows = read(world, "sample", "position", f, coords="MULTIPOINT((7.7 45.1),(-4.3 55.1))", parameter_name="SIS")
    points = {"lon": xr.Variable("point", [7.7, -4.3]), "lat": xr.Variable("point", [45.1, 55.1])}
    assert rows.SIS.isna().sum() == 96
    assert_rows_are(rows, world.sources["sample"][["SIS"]].sel(points))


@pytest.mark.parametrize(
    ("datetime", "start", "end"),
    [
        ("2024-06-20T12:00:00Z", "2024-06-20T12", "2024-06-20T12"),
        ("2024-06-20T14:00:00+02:00/2024-06-21", "2024-06-20T12", "2024-06-21"),
        ("../2024-06-19T03:00:00Z", None, "2024-06-19T03"),
        ("2024-06-22/..", "2024-06-22", None),
    ],
)
def test_datetime_is_an_instant_or_an_interval(world, datetime, start, end):
    rows = as_rows(ask(world, "sample", "position", coords=TURIN, datetime=datetime))
    assert_rows_are(rows, world.sources["sample"].sel(lon=[7.7], lat=[45.1], time=slice(start, end)))


@formats
def test_a_cube_gives_the_cells_in_its_box(world, f):
    rows = read(world, "sample", "cube", f, bbox="-5,52,0,56", datetime="2024-06-20")
    assert_rows_are(rows, world.sources["sample"].sel(lon=slice(-5, 0), lat=slice(52, 56), time="2024-06-20"))


@formats
def test_an_area_gives_the_cells_in_its_polygon(world, f):
    sample = world.sources["sample"]
    inside = (sample.lat > 44) & (sample.lon > 5) & (sample.lat + sample.lon < 53)
    assert_rows_are(read(world, "sample", "area", f, coords=TRIANGLE), cells_where(sample, inside))


@formats
@pytest.mark.parametrize("level", [{"z": 850}, {"level": 850}])
def test_a_cube_crosses_the_seam_of_a_global_grid(world, f, level):
    rows = read(world, "globe", "cube", f, bbox="-25,-10,15,20", parameter_name="v", **level)
    assert_rows_are(rows, world.sources["globe"][["v"]].sel(level=850, lon=[340, 350, 0, 10], lat=[15, 5, -5]))


@formats
@pytest.mark.parametrize(
    ("dataset", "box"),
    [("tilted", (2, 44, 7.05, 48.05)), ("stations", (0, 46, 10, 53)), ("transposed", (21, 9, 30, 11))],
)
def test_a_cube_works_on_every_kind_of_grid(world, f, dataset, box):
    source, (west, south, east, north) = world.sources[dataset], box
    inside = (source.lat >= south) & (source.lat <= north) & (source.lon >= west) & (source.lon <= east)
    want = source.isel(site=inside) if dataset == "stations" else cells_where(source, inside)
    assert_rows_are(read(world, dataset, "cube", f, bbox=",".join(map(str, box))), want)


@pytest.mark.parametrize(
    ("kind", "query", "lon", "lat"),
    [
        ("position", {"coords": TURIN}, [7.7], [45.1]),
        ("cube", {"bbox": "5,44,7,45"}, slice(5, 7), slice(44, 45)),
        ("area", {"coords": TRIANGLE}, slice(5, 9), slice(44, 48)),
    ],
)
def test_netcdf_holds_the_box_around_the_cells(world, tmp_path, kind, query, lon, lat):
    reply = ask(world, "sample", kind, f="nc", parameter_name="T2M", datetime="2024-06-21", **query)
    (tmp_path / "reply.nc").write_bytes(reply.body)
    want = world.sources["sample"].T2M.sel(lon=lon, lat=lat, time="2024-06-21")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "reply.nc").T2M, want)


def test_netcdf_takes_a_level(world, tmp_path):
    (tmp_path / "reply.nc").write_bytes(ask(world, "globe", "position", f="nc", coords="POINT(-29 24)", z=500).body)
    want = world.sources["globe"].v.sel(lon=330, lat=25, level=500)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "reply.nc").v.squeeze(), want)


def test_a_model_calendar_keeps_its_dates_and_is_named(world):
    coverage = ask(world, "model", "position", coords="POINT(21 11)").json()
    source = world.sources["model"].v.sel(lon=21, lat=11)
    assert coverage["domain"]["axes"]["t"]["values"] == [f"{date.isoformat()}Z" for date in source.time.values]
    assert coverage["domain"]["referencing"][1]["system"]["calendar"].endswith("360_day")
    np.testing.assert_array_equal(np.float32(coverage["ranges"]["v"]["values"]), source)


def test_an_odd_name_stays_a_name(world):
    assert list(as_rows(ask(world, "odd", "position", coords="POINT(21 11)")))[-1] == f"v{ODD_NAME}"


def test_a_client_finds_its_way_from_the_landing_page(world):
    def follow(links, rel):
        (href,) = [link.href for link in links if link.rel == rel]
        return fetch(href).body

    landing = LandingPageModel.model_validate_json(fetch(f"{world.server.url}/edr").body)
    assert any(
        "edr" in name for name in ConformanceModel.model_validate_json(follow(landing.links, "conformance")).conformsTo
    )
    listed = {found.id: found for found in Collections.model_validate_json(follow(landing.links, "data")).collections}
    assert listed.keys() == world.sources.keys() - {"projected", "mast"}

    sample = Collection.model_validate_json(follow(listed["sample"].links, "self"))
    assert sample == listed["sample"] == Collection.model_validate_json(ask(world, "sample", "").body)
    assert sample.extent.spatial.bbox == [pytest.approx([-4.8, 36.1, 22.7, 55.6], abs=0.26)]
    assert sample.extent.temporal.interval == [[pd.Timestamp("2024-06-19T00Z"), pd.Timestamp("2024-06-22T23Z")]]
    assert sample.parameter_names.root["T2M"].unit.symbol == "K"
    rows = as_rows(fetch(f"{sample.data_queries.position.link.href}?coords=POINT(7.7+45.1)"))
    assert_rows_are(rows, world.sources["sample"].sel(lon=7.7, lat=45.1))


@pytest.mark.parametrize(
    ("kind", "query", "words"),
    [
        ("position", {}, "coords"),
        ("position", {"coords": "POINT(7.7)"}, "POINT(7.7 45.1)"),
        ("position", {"coords": "POINT(100 0)"}, "outside"),
        ("position", {"coords": TURIN, "parameter_name": "rain"}, "SIS, T2M"),
        ("position", {"coords": TURIN, "datetime": "2020/2021/2022"}, "datetime"),
        ("position", {"coords": TURIN, "datetime": "1999"}, "2024-06-19"),
        ("position", {"coords": TURIN, "f": "gif"}, "csv"),
        ("position", {"coords": TURIN, "crs": "EPSG:3857"}, "CRS84"),
        ("position", {"coords": TURIN, "method": "cubic"}, "nearest"),
        ("position", {"coords": TURIN, "z": "2"}, "vertical"),
        ("area", {"coords": "POLYGON((5 44,9 44))"}, "three corners"),
        ("area", {"coords": "POLYGON((5 44,5.01 44,5 44.01,5 44))"}, "no cell"),
        ("cube", {}, "bbox"),
    ],
)
def test_a_bad_query_is_told_what_is_wrong(world, kind, query, words):
    assert words in ask(world, "sample", kind, status=400, **query).json()["error"]


def test_stations_at_one_position_keep_their_own_values(tmp_path):
    twins = geographies()["stations"].isel(site=[0, 0, 1])
    twins.v[1] += 1
    twins.to_netcdf(tmp_path / "twins.nc")
    with serve(f"d={tmp_path / 'twins.nc'}") as server:
        rows = as_rows(fetch(f"{server.dataset()}/edr/cube?bbox=0,40,20,60"))
    np.testing.assert_array_equal(np.float32(rows.v), twins.v.values.ravel())


def test_a_query_obeys_the_decode_limit():
    with serve(f"d={SAMPLE}", "--max-decode", "10KiB") as server:
        reply = fetch(f"{server.dataset()}/edr/cube?bbox=0,40,10,50")
    assert reply.status == 400
    assert "--max-decode" in reply.json()["error"]
