"""Times of a series agree with cftime in every CF calendar."""

import cftime
import numpy as np
import pyarrow as pa
import pytest

from support.archives import at, field, netcdf, put
from support.client import ask, refusal, series
from support.server import serve

CALENDARS = ["standard", "gregorian", "proleptic_gregorian", "julian", "noleap", "365_day", "all_leap", "366_day"]
STEPS = np.sort(np.random.default_rng(0).choice(300_000, 200, replace=False))
AXES = {
    **{name: (STEPS, "days since 1500-02-28 06:00:00", name) for name in [*CALENDARS, "360_day"]},
    "reform": (np.arange(10), "days since 1582-10-01", "standard"),
    "year_one": (17_522_904 + 6.0 * np.arange(9), "hours since 1-1-1 00:00:0.0", "standard"),
    "negative": (np.arange(-400, 400, 37), "hours since 2000-03-01T00:00:00Z", "360_day"),
    "zone": (np.arange(5), "minutes since 2000-01-01 00:00:00 -06:00", "standard"),
    "months": (np.arange(15), "months since 2000-01-16", "360_day"),
    "milliseconds": (1_600_000_000_000 + 1000 * np.arange(5), "milliseconds since 1970-01-01", "standard"),
}
# Steps that binary fractions cannot hold, each with the exact seconds that were meant.
FLOAT_AXES = {
    "half_hours": ((6209 + np.arange(96) / 48), "days", 6209 * 86400 + 1800 * np.arange(96)),
    "minutes": ((50_000 + np.arange(90) / 1440), "days", 50_000 * 86400 + 60 * np.arange(90)),
    "single": ((np.arange(200) / 24).astype("f4"), "days", 3600 * np.arange(200)),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calendars")
    floats = {name: (times, f"{unit} since 1983-01-01", None) for name, (times, unit, _) in FLOAT_AXES.items()}
    undated = {"undated": (np.array([0.5, 1.5, 3]), "model years", None)}
    for name, (times, units, calendar) in (AXES | floats | undated).items():
        with netcdf(folder / f"{name}.nc", times, (1, 1), units=units, calendar=calendar) as file:
            put(file, "v", field(range(len(times)), (1, 1)))
    with serve(*(f"{path.stem}={path}" for path in folder.iterdir())) as server:
        yield server


@pytest.mark.parametrize("name", AXES)
def test_times_equal_cftime(server, name):
    want = [date.isoformat() for date in cftime.num2date(*AXES[name])]
    assert series(server.dataset(name), **at(0, 0)).times == want
    assert ask(server.dataset(name), format="json", **at(0, 0)).json()["time"] == want


@pytest.mark.parametrize("name", FLOAT_AXES)
def test_float_times_land_on_the_intended_second(server, name):
    want = cftime.num2date(FLOAT_AXES[name][2], "seconds since 1983-01-01")
    assert series(server.dataset(name), **at(0, 0)).times == [date.isoformat() for date in want]


def test_arrow_keeps_dates_that_only_the_calendar_has(server):
    table = pa.ipc.open_stream(ask(server.dataset("negative"), format="arrow", **at(0, 0)).body).read_all()
    assert table["time"].to_pylist() == [date.isoformat() for date in cftime.num2date(*AXES["negative"])]


def test_a_period_is_read_in_the_calendar_of_the_dataset(server):
    got = series(server.dataset("negative"), start="2000-02-28", end="2000-02-30", **at(0, 0))
    assert got.times == ["2000-02-28T05:00:00", "2000-02-29T18:00:00"]
    assert "2001-02-29" in refusal(ask(server.dataset("noleap"), start="2001-02-29", **at(0, 0)))


def test_a_time_that_cannot_be_decoded_is_its_stored_number(server):
    assert list(series(server.dataset("undated"), **at(0, 0)).values("time")) == [0.5, 1.5, 3]
