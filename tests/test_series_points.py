"""Many points in one request."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.archives import at, field
from support.client import ask, refusal, series
from support.server import run, serve

WANT = field(range(12), (6, 8))
CELLS = [(5, 7), (0, 0), (2, 3), (0, 0)]
QUERY = {axis: [at(*cell)[axis] for cell in CELLS] for axis in ["lat", "lon"]}
ROWS = "".join(f"{north},{east}\n" for north, east in zip(*QUERY.values(), strict=True))
CSV, GEOJSON = {"Content-Type": "text/csv"}, {"Content-Type": "application/geo+json"}


@pytest.fixture(scope="module")
def dataset(regular_archive):
    with serve(f"d={regular_archive}") as server:
        yield server.dataset()


def assert_cells(table, cells=CELLS):
    np.testing.assert_array_equal(list(table.by_point().values()), [WANT[:, y, x] for y, x in cells])


def test_repeated_parameters_keep_their_order_and_their_duplicates(dataset):
    assert_cells(series(dataset, **QUERY))


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_binary_tables_have_the_columns_of_the_csv(dataset, format):
    body = io.BytesIO(ask(dataset, format=format, **QUERY).body)
    table = pq.read_table(body) if format == "parquet" else pa.ipc.open_stream(body).read_all()
    text = series(dataset, **QUERY)
    assert table.column_names == list(text.columns)
    assert [str(point) for point in table["point"].to_pylist()] == text.columns["point"]
    assert table["v"].to_pylist() == list(text.values())


@pytest.mark.parametrize(
    "text",
    [
        "lat,lon\n" + ROWS,
        "\ufeffLatitude,Longitude\r\n" + ROWS.replace("\n", "\r\n"),
        "lat, lon\n" + ROWS.replace(",", ", ") + "\n",
        "lat,lon\n" + ROWS.rstrip(),
        '"lat","lon"\n' + "".join('"' + row.replace(",", '","') + '"\n' for row in ROWS.split()),
        "lon,height,lat\n" + "".join(",9,".join(row.split(",")[::-1]) + "\n" for row in ROWS.split()),
    ],
    ids=["plain", "from a spreadsheet", "spaces", "no last newline", "quoted", "other columns"],
)
def test_a_posted_csv(dataset, text):
    assert_cells(series(dataset, headers=CSV, body=text.encode()))


def feature(cell, **members):
    point = {"type": "Point", "coordinates": [at(*cell)["lon"], at(*cell)["lat"]]}
    return {"type": "Feature", "geometry": point, "properties": {}, **members}


@pytest.mark.parametrize(
    "document",
    [
        {"type": "FeatureCollection", "features": [feature(cell) for cell in CELLS]},
        {"type": "MultiPoint", "coordinates": [[*feature(cell)["geometry"]["coordinates"], 250] for cell in CELLS]},
    ],
    ids=lambda document: document["type"],
)
def test_posted_geojson(dataset, document):
    assert_cells(series(dataset, headers=GEOJSON, body=json.dumps(document).encode()))


def test_names_label_the_points_and_stay_text(dataset):
    body = 'name,lat,lon\n"Torino, ""centro""",42.5,13.5\nZürich,40,10\n=1+1,41,11.5\n'
    got = series(dataset, headers=CSV, body=body.encode())
    assert_cells(got, CELLS[:3])
    first, second, formula = got.by_point()
    assert (first, second) == ('Torino, "centro"', "Zürich")
    assert formula.endswith("=1+1") and not formula.startswith("="), "a spreadsheet would run it"


def test_a_thousand_points(dataset):
    cells = np.random.default_rng(0).integers(0, [6, 8], (1000, 2))
    body = "lat,lon\n" + "".join("{lat},{lon}\n".format(**at(*cell)) for cell in cells)
    assert_cells(series(dataset, headers=CSV, body=body.encode()), cells)


@pytest.mark.parametrize(
    ("headers", "body", "words"),
    [
        (CSV, "lat,lon\n40,10\n40,abc\n", "abc"),
        (CSV, "lat,lon\n40,10\n0,10\n", "outside"),
        (CSV, "a,b\n40,10\n", "lat"),
        (CSV, "lat,lon\n40\n", ""),
        (CSV, "lat,lon\n", "point"),
        (GEOJSON, '{"type": "Point", "coordinates": [10]}', ""),
        (GEOJSON, '{"type": "LineString", "coordinates": [[10, 40], [11, 41]]}', "points or polygons"),
        (GEOJSON, '{"type": ', "JSON"),
        (GEOJSON, '{"features":' + "[" * 100_000, ""),
        (GEOJSON, '```json\n{"type": "Point", "coordinates": [10, 40]}\n```', "GeoJSON with other text"),
    ],
    ids=range(10),
)
def test_a_bad_point_list_is_400(dataset, headers, body, words):
    assert words in refusal(ask(dataset, headers, body.encode()))


def test_lat_and_lon_must_pair_up(dataset):
    assert "lon" in refusal(ask(dataset, lat=[40, 41], lon=[10, 11, 12]))


def test_the_command_reads_a_file_of_points(regular_archive, dataset, tmp_path):
    (tmp_path / "points.csv").write_text("lat,lon\n" + ROWS)
    assert run("series", regular_archive, "--points", tmp_path / "points.csv").stdout == ask(dataset, **QUERY).text
