"""/openapi.json is valid and true: schemathesis makes requests from it, good and bad, and checks the replies."""

import copy
import os
from functools import partial

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies
from openapi_spec_validator import validate
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from support.server import SAMPLE, fetch, serve

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# Requests for each route. Raise it for a longer search.
EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", "25"))

NUMBERS = ["0", "-1", "45.1", "7.7", "90", "360", "1e308", "-1e308", "1e-320", "nan", "18446744073709551616"]
DATES = ["2024-06-20", "2024-06-20T12", "2024", "0000", "99999-12-31T24:59:60", "-99999", "2024-02-30"]
POLYGONS = ["POLYGON((5 44,9 44,5 48,5 44))", "POLYGON((0 0,0 0,0 0))", "POLYGON((-720 -90,720 -90,0 90))", "POLYGON(("]
# Random text is refused at the door, so values that get further in are mixed with it.
LIKELY = {
    "id": ["d"],
    "key": ["zarr.json", ".zmetadata", "SIS/c/0/0/0", "SIS/0.0.0", "SIS/c/99/0/0", "time/0"],
    "shape": ["time=-1,lat=4,lon=4", "timeseries", "time=0", "time=18446744073709551615", "lat=-2"],
    "options": ["op=mean", "op=p95,months=6", "op=p101", "op=max,months=1", "op=count,hours=0+12"],
    "bbox": ["5,44,9,48", "-180,-90,180,90", "170,40,10,50", "7.7,45.1,7.7,45.1", "0,0,1e-300,1e-300", "-720,0,720,90"],
    "coords": ["POINT(7.7 45.1)", *POLYGONS, "MULTIPOINT((7.7 45.1),(7.7 45.1))", "POINT(nan inf)"],
    "polygon": POLYGONS,
    "datetime": [*DATES, "../..", "2024-06-21/2024-06-20", "/"],
    "f": ["csv", "nc", "cf_covjson"],
    "format": ["csv", "json", "arrow", "parquet"],
    "method": ["nearest", "linear"],
    "palette": ["gray"],
    "crs": ["CRS84"],
    "weights": ["none"],
    "resample": ["1d", "1mo", "0h", "9999999999y", "7h"],
    **dict.fromkeys(["var", "parameter-name"], ("SIS", "SIS,T2M", "lat", "time")),
    **dict.fromkeys(["op", "resample_op"], ("mean", "count", "max")),
    **dict.fromkeys(["width", "height", "months", "hours"], ("6", "1", "0", "4097")),
    **dict.fromkeys(["start", "end", "time", "start_date", "end_date"], DATES),
}
WORKING = {
    "series": {"lat": "45.1", "lon": "7.7"},
    "position": {"coords": "POINT(7.7 45.1)"},
    "area": {"coords": POLYGONS[0]},
    "cube": {"bbox": "5,44,9,48"},
    "subset": {"bbox": "5,44,9,48"},
}


@pytest.fixture(scope="module")
def server():
    with serve(f"d={SAMPLE}") as server:
        yield server


@pytest.fixture(scope="module")
def description(server):
    return fetch(f"{server.url}/openapi.json").json()


def operations(description):
    return [
        (path, method, found) for path, methods in description["paths"].items() for method, found in methods.items()
    ]


def test_the_description_is_valid_openapi(description):
    validate(description)
    assert {"/healthz", "/datasets/{id}/series", "/datasets/{id}/zarr/{key}"} <= description["paths"].keys()
    assert all(each["description"] for *_, operation in operations(description) for each in operation["parameters"])


def test_the_description_says_which_routes_need_a_token():
    with serve(f"d={SAMPLE}", "--token", "a-token-for-this-test") as server:
        for path, method, operation in operations(fetch(f"{server.url}/openapi.json").json()):
            status = fetch(server.url + path.replace("{", "").replace("}", ""), method=method.upper()).status
            assert (status == 401) == ("security" in operation), path


def with_likely_values(description):
    description = copy.deepcopy(description)
    for *_, operation in operations(description):
        for parameter in operation["parameters"]:
            parameter["schema"]["enum"] = list(LIKELY.get(parameter["name"], NUMBERS))
    return description


def nearly_working(case, path, names):
    """A request that works, with only a few of the generated parameters: all of them together would clash."""
    case.query = WORKING.get(path.split("/")[-1], {}) | {name: case.query[name] for name in names}
    return case


def few_parameters(case, path):
    names = sorted(case.query or {})
    some = strategies.lists(strategies.sampled_from(names), max_size=2) if names else strategies.just([])
    return some.map(lambda chosen: nearly_working(case, path, chosen))


def test_no_request_gets_a_server_error_or_an_undescribed_reply(description):
    plain, likely = map(schemathesis.openapi.from_dict, (description, with_likely_values(description)))
    answered = set()
    for path, method, _ in operations(description):
        wild, tame = plain[path][method].as_strategy(), likely[path][method].as_strategy()
        in_dataset = plain[path][method].as_strategy(path_parameters={"id": "d"}) if path.count("{") == 1 else wild
        cases = strategies.one_of(tame, in_dataset).flatmap(partial(few_parameters, path=path)) | wild

        @hypothesis.settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(cases)
        def ask(case):
            if case.call_and_validate(description["servers"][0]["url"], checks=CHECKS).status_code == 200:
                answered.add(case.path)

        ask()
    assert answered == description["paths"].keys()
