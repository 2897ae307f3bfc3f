"""One pixel's series on a regular grid: formats, masking, cell choice, time ranges and errors."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.archives import DIMS, at, field, netcdf, periods, put
from support.client import Table, ask, refusal, series
from support.oracle import DEFAULT_FILL, expected
from support.server import run, serve

HOURS = range(0, 24 * 800, 240)
TIMES = pd.Timestamp("2019-01-01") + pd.to_timedelta(list(HOURS), "h")
MASKED = ["packed", "unsigned", "missing_value", "two_fills", "nan", "tenths"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    for path, steps in periods(folder, [30, 50]):
        values = field(steps)
        holes = values % 5 == 2
        with netcdf(path, HOURS[steps.start : steps.stop], units="hours since 2019-01-01") as file:
            put(file, "v", values, attrs={"units": "K"}, chunksizes=(7, 2, 3), zlib=True)
            packing = {"scale_factor": 0.01, "add_offset": 273.15, "units": "K"}
            put(file, "packed", np.where(holes, -9, values).astype("i2"), attrs=packing, fill_value=-9)
            unsigned = np.where(holes, 255, values % 251).astype("u1").view("i1")
            put(file, "unsigned", unsigned, attrs={"_Unsigned": "true"}, fill_value=-1)
            put(file, "missing_value", np.where(holes, 1e20, values), attrs={"missing_value": np.float32(1e20)})
            both = np.where(holes, -1 - values % 2, values)
            put(file, "two_fills", both, attrs={"missing_value": np.float32(-2)}, fill_value=-1)
            put(file, "nan", np.where(holes, np.nan, values))
            put(file, "tenths", values.astype("f8") / 10)
            put(file, "default_fill", np.where(holes, np.float32(DEFAULT_FILL), values))
            put(file, "huge", values.astype("i8") + 2**60)
            put(file, "level", [1000.0, 850.0, 0.1], ("level",), {"units": "hPa"})
            put(file, "aloft", np.stack([values, -values, 2 * values], 1), ("time", "level", "lat", "lon"))
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    with serve(f"d={folder}") as server:
        yield server.dataset()


def from_json(body):
    found = json.loads(body)
    return found["time"], found["values"]


def from_arrow(table):
    columns = table.to_pydict()
    return columns.pop("time"), columns


def from_csv(body):
    frame = pd.read_csv(io.BytesIO(body), keep_default_na=False, na_values=[""], float_precision="round_trip")
    return from_arrow(pa.Table.from_pandas(frame))


FORMATS = {
    "csv": ("text/csv", from_csv),
    "json": ("application/json", from_json),
    "arrow": ("application/vnd.apache.arrow.stream", lambda body: from_arrow(pa.ipc.open_stream(body).read_all())),
    "parquet": ("application/vnd.apache.parquet", lambda body: from_arrow(pq.read_table(io.BytesIO(body)))),
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_unpacks_and_masks_as_xarray_does(folder, dataset, format):
    media_type, parse = FORMATS[format]
    reply = ask(dataset, var=",".join(MASKED), format=format, **at(1, 2))
    assert (reply.status, reply.headers.get_content_type()) == (200, media_type)
    assert ask(dataset, {"Accept": media_type}, var=",".join(MASKED), **at(1, 2)).body == reply.body
    times, columns = parse(reply.body)
    assert list(pd.to_datetime(times)) == list(TIMES)
    assert list(columns) == MASKED
    for name, want in expected(folder)[MASKED].isel(lat=1, lon=2).items():
        assert [value is None for value in columns[name]] == list(want.isnull().values), name
        np.testing.assert_allclose(np.array(columns[name], "f8"), want, rtol=1e-7 * (name != "tenths"), err_msg=name)


@pytest.mark.parametrize("format", FORMATS)
def test_large_integers_stay_exact(dataset, format):
    _, columns = FORMATS[format][1](ask(dataset, var="huge", format=format, **at(0, 0)).body)
    assert columns["huge"][:2] == [2**60 + 1, 2**60 + 13]


@pytest.mark.parametrize("format", FORMATS)
def test_a_period_with_no_step_is_an_empty_table_or_says_so(dataset, format):
    reply = ask(dataset, var="v", format=format, start="2019-01-02", end="2019-01-03", **at(0, 0))
    assert FORMATS[format][1](reply.body) == ([], {"v": []}) if reply.status == 200 else "2019" in refusal(reply)


def test_the_default_fill_of_netcdf_is_missing(dataset):
    got = series(dataset, var="default_fill,nan", **at(1, 2))
    np.testing.assert_array_equal(got.values("default_fill"), got.values("nan"))
    assert np.isnan(got.values("default_fill")).sum() == 16


def test_csv_is_the_default_and_names_its_cell_in_a_header(dataset):
    got = series(dataset, var="v", lat=40.6, lon=10.9)
    assert got.reply.text.splitlines()[0] == "time,v"
    assert got.times[:2] == ["2019-01-01T00:00:00", "2019-01-11T00:00:00"]
    assert "40.5" in got.reply.headers["Zarrgate-Cell"] and "11" in got.reply.headers["Zarrgate-Cell"]
    assert "dur=" in got.reply.headers["Server-Timing"]


def test_json_arrow_and_parquet_carry_cell_and_units(dataset):
    found = ask(dataset, var="v", format="json", lat=40.6, lon=10.9).json()
    assert (found["cell"]["lat"], found["cell"]["lon"], found["units"]) == (40.5, 11, {"v": "K"})
    assert found["cell"]["index"] in ([1, 2], {"lat": 1, "lon": 2})
    for format, read in [("arrow", pa.ipc.open_stream), ("parquet", pq.read_table)]:
        metadata = read(io.BytesIO(ask(dataset, var="v", format=format, lat=40.6, lon=10.9).body)).schema.metadata
        assert (json.loads(metadata[b"cell"]), json.loads(metadata[b"units"])) == (found["cell"], found["units"])


def test_without_var_every_variable_on_the_grid_is_given(dataset):
    names = {"time", "v", "default_fill", "huge", "aloft", *MASKED}
    assert set(series(dataset, level=850, **at(0, 0)).columns) == names


@pytest.mark.parametrize(("pick", "factor"), [({"level": 850}, -1), ({"level": 0.1}, 2), ({"isel.level": 0}, 1)])
def test_a_further_dimension_is_picked_by_value_or_index(dataset, pick, factor):
    got = series(dataset, var="aloft", **pick, **at(2, 3))
    np.testing.assert_array_equal(got.values("aloft"), factor * field(range(80))[:, 2, 3])


def test_a_cell_is_picked_by_index(dataset):
    got = series(dataset, var="v", **{"isel.lat": 2, "isel.lon": 1})
    np.testing.assert_array_equal(got.values(), field(range(80))[:, 2, 1])


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2020", "2020"),
        ("2019-03", "2019-05"),
        ("2019-01-11", "2019-01-31"),
        ("2019-01-11T00:00:01", "2019-02-09T23:59"),
        ("1900", "2019-01-01"),
        ("2021-02-01 00:00", None),
        (None, "2019-10-28T00"),
    ],
)
def test_start_and_end_are_inclusive_and_never_snap(dataset, start, end):
    want = pd.Series(field(range(80))[:, 0, 0], TIMES)[start:end]
    got = series(dataset, var="v", **at(0, 0), **{k: v for k, v in {"start": start, "end": end}.items() if v})
    assert (list(pd.to_datetime(got.times)), list(got.values())) == (list(want.index), list(want))


def test_open_meteo_names_are_accepted(dataset):
    theirs = ask(dataset, var="v", latitude=40.5, longitude=11, start_date="2019-02-01", end_date="2019-03-02")
    ours = ask(dataset, var="v", lat=40.5, lon=11, start="2019-02-01", end="2019-03-02")
    assert Table.of(theirs).columns == Table.of(ours).columns


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"var": "nothing"}, ["nothing", "packed"]),
        ({"lattitude": 4}, ["lattitude", "start"]),
        ({"format": "xml"}, ["csv", "parquet"]),
        ({"lat": 41.3}, ["41", "10"]),
        ({"lon": -170}, ["41", "11"]),
        ({"lat": "north"}, ["lat"]),
        ({"lat": "nan"}, ["lat"]),
        ({"lon": "inf"}, ["lon"]),
        ({"lon": []}, ["lon"]),
        ({"start": "2019-02-30"}, ["2019-02-30"]),
        ({"start": "yesterday"}, ["yesterday"]),
        ({"start": "2020", "end": "2019"}, ["start", "end"]),
        ({"start": ["2019", "2020"]}, ["start"]),
        ({"var": "aloft"}, ["level", "850"]),
        ({"var": "aloft", "level": 700}, ["level", "850"]),
        ({"var": "aloft", "isel.level": 3}, ["level"]),
    ],
    ids=str,
)
def test_a_bad_request_names_the_cause_and_the_choices(dataset, changes, words):
    message = refusal(ask(dataset, **{"var": "v", **at(0, 0), **changes}))
    assert all(word in message for word in words), message


@pytest.mark.parametrize("format", ["csv", "json"])
def test_the_command_gives_what_the_server_gives(folder, dataset, format):
    flags = ["--var", "packed", "--lat", 40.5, "--lon", -349, "--format", format, "--start", "2020"]
    reply = ask(dataset, var="packed", lat=40.5, lon=11, format=format, start="2020")
    assert run("series", folder, *flags).stdout.strip() == reply.text.strip()


def test_the_command_passes_other_parameters(folder):
    output = run("series", folder, "--var", "aloft", "--lat", 40, "--lon", 10, "--query", "level=850").stdout
    assert from_csv(output.encode())[1] == {"aloft": list(-field(range(80))[:, 0, 0])}


GRIDS = {
    "0 to 360, descending": (np.linspace(90, -90, 13), np.arange(0, 360, 20.0)),
    "-180 to 180": (np.arange(-85, 90, 10.0), np.arange(-170, 180, 20.0)),
    "uneven": (np.array([-88, -60, -55, -5, 0, 30, 88.0]), np.array([0, 5, 80, 160, 170, 250, 300, 355.0])),
    "descending longitude": (np.arange(-85, 90, 10.0), np.arange(350, 0, -20.0)),
    "rolled": (np.arange(-85, 90, 10.0), np.roll(np.arange(0, 360, 20.0), 5)),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_the_nearest_cell_is_found_in_either_longitude_convention(tmp_path, grid):
    lat, lon = GRIDS[grid]
    values = field(range(1), (len(lat), len(lon)))
    with netcdf(tmp_path / "d.nc", range(1), lat=lat, lon=lon) as file:
        put(file, "v", values)
    points = [*np.random.default_rng(0).uniform([-88, -180], [88, 360], (40, 2)), (1, 359.9), (1, -0.1), (1, 179.9)]
    with serve(tmp_path / "d.nc") as server:
        for north, east in points:
            y, x = np.abs(lat - north).argmin(), np.abs((lon - east + 180) % 360 - 180).argmin()
            assert series(server.dataset(), lat=north, lon=east).values() == values[0, y, x], (north, east)


def test_a_regional_grid_across_the_date_line_has_an_outside(tmp_path):
    with netcdf(tmp_path / "d.nc", range(1), lon=np.array([170, 175, -180, -175.0])) as file:
        put(file, "v", field(range(1)))
    with serve(tmp_path / "d.nc") as server:
        assert [series(server.dataset(), lat=40, lon=east).values()[0] for east in [171, 179, 184, -174]] == [
            1,
            3,
            4,
            4,
        ]
        for east in [0, 160, -170]:
            assert refusal(ask(server.dataset(), lat=40, lon=east))


@pytest.mark.parametrize(
    "attrs",
    [
        ({"units": "degree_N"}, {"units": "degreesE"}),
        ({"standard_name": "latitude"}, {"standard_name": "longitude"}),
    ],
    ids=["units", "standard names"],
)
def test_axes_are_found_by_their_attributes(tmp_path, attrs):
    with netcdf(tmp_path / "d.nc", range(2), dim="t") as file:
        for old, new, found in zip(DIMS[1:], "ab", attrs, strict=True):
            file[old].delncattr("units")
            file[old].setncatts(found)
            file.renameVariable(old, new)
        put(file, "v", field(range(2)), ("t", "lat", "lon"), {"coordinates": "a b"})
    with serve(tmp_path / "d.nc") as server:
        assert list(series(server.dataset(), **at(1, 2)).values()) == [7, 19]
