"""Who may read, and what an operator can see: tokens, CORS, the Host check, compression, logs and metrics."""

import gzip
import json
import re

import numcodecs
import numpy as np
import pytest
import xarray as xr

from support.days import POINT, metric, stored, write_day
from support.server import fetch, run, serve, wait_for

TOKEN = "s3cret-one"
ORIGIN = "https://maps.example.org"
ACCESS_LOG = {"ZARRGATE_LOG": "zarrgate=info,zarrgate::access=debug"}
DATA_PATHS = ["", "/d", f"/d/{POINT}", "/d/zarr/zarr.json", "/d/zarr2/v/0.0.0", "/d/edr", "/d/subset?var=v", "/none"]


def bearer(token=TOKEN):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    for day in range(60):
        write_day(folder, day)
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    with serve(f"d={folder}") as server:
        yield server


@pytest.fixture(scope="module")
def guarded(folder):
    tokens = ["--token", TOKEN, "--token", "s3cret-two"]
    names = ["--allowed-host", "inner.example", "--public-url", "https://outer.example/climate/"]
    with serve(
        f"d={folder}", *tokens, *names, "--cors-origin", ORIGIN, "--log-format", "json", env=ACCESS_LOG
    ) as server:
        yield server


@pytest.mark.parametrize("path", DATA_PATHS)
def test_data_needs_a_token(guarded, path):
    for headers in [{}, bearer(""), bearer(TOKEN[:-1]), bearer(TOKEN + "x"), {"Authorization": TOKEN}]:
        reply = fetch(f"{guarded.url}/datasets{path}", headers)
        assert reply.status == 401
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
        assert "token" in reply.json()["error"].lower()


def test_each_token_opens_the_data(guarded, folder):
    assert fetch(guarded.dataset(), {"Authorization": "bearer s3cret-two"}).status == 200
    data = xr.open_zarr(f"{guarded.dataset()}/zarr", chunks=None, storage_options={"headers": bearer()})
    np.testing.assert_array_equal(data["v"], stored(folder))


def test_probes_need_no_token_but_metrics_do(guarded):
    assert [fetch(guarded.url + path).status for path in ["/healthz", "/readyz", "/metrics"]] == [200, 200, 401]
    run("health", env={"ZARRGATE_BIND": guarded.url.removeprefix("http://")})


def test_health_fails_once_the_server_is_gone(folder):
    with serve(folder) as server:
        address = server.url.removeprefix("http://")
        run("health", "--bind", address)
    assert run("health", "--bind", address, check=False).returncode == 1


def test_shared_caches_may_not_keep_guarded_data(guarded):
    version = fetch(guarded.dataset(), bearer()).json()["version"]
    reply = fetch(f"{guarded.dataset()}@{version}/zarr/v/c/0/0/0", bearer())
    assert "immutable" in reply.headers["Cache-Control"]
    assert "public" not in reply.headers["Cache-Control"]


def test_an_empty_token_does_not_leave_the_server_open(folder):
    result = run("serve", folder, "--bind", "127.0.0.1:0", env={"ZARRGATE_TOKEN": ""}, check=False)
    assert result.returncode != 0
    assert "token" in result.stderr


def test_only_listed_origins_may_read_from_a_page(plain, guarded):
    def allowed(server, origin, headers):
        return fetch(server.dataset(), {"Origin": origin, **headers}).headers["Access-Control-Allow-Origin"]

    assert allowed(plain, ORIGIN, {}) is None
    assert allowed(guarded, ORIGIN + ".example", bearer()) is None
    assert allowed(guarded, ORIGIN, bearer()) == ORIGIN
    assert allowed(guarded, ORIGIN, {}) == ORIGIN, "a page must be able to read the 401"


def test_a_preflight_needs_no_token(guarded):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    reply = fetch(f"{guarded.dataset()}/series", {"Origin": ORIGIN, **asked}, method="OPTIONS")
    assert reply.status == 200
    assert "authorization" in reply.headers["Access-Control-Allow-Headers"].lower()


def test_urls_follow_the_public_url_and_never_a_forwarded_header(plain, guarded):
    urls = fetch(guarded.dataset(), bearer()).json()["urls"]
    assert all(url.startswith("https://outer.example/climate/datasets/d") for url in urls.values())
    urls = fetch(plain.dataset(), {"X-Forwarded-Host": "other.example"}).json()["urls"]
    assert all(url.startswith(plain.dataset()) for url in urls.values())


@pytest.mark.parametrize("host", ["localhost", "localhost:9000", "127.0.0.1:1", "[::1]:8080"])
def test_loopback_names_pass_the_host_check(plain, host):
    assert fetch(plain.dataset(), {"Host": host}).status == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example", "127.0.0.1.other.example:80"])
def test_other_names_are_refused_on_loopback(plain, host):
    reply = fetch(plain.dataset(), {"Host": host})
    assert reply.status == 403
    assert "--allowed-host" in reply.json()["error"]


@pytest.mark.parametrize("host", ["inner.example", "Inner.Example:8080", "outer.example"])
def test_named_hosts_pass(guarded, host):
    assert fetch(guarded.dataset(), {"Host": host, **bearer()}).status == 200


@pytest.mark.parametrize("path", [POINT, f"{POINT}&format=json", "zarr/zarr.json"])
@pytest.mark.parametrize(("coding", "decode"), [("gzip", gzip.decompress), ("zstd", numcodecs.Zstd().decode)])
def test_text_is_compressed_on_request(plain, path, coding, decode):
    url = f"{plain.dataset()}/{path}"
    whole, packed = fetch(url), fetch(url, {"Accept-Encoding": coding})
    assert (whole.headers["Content-Encoding"], packed.headers["Content-Encoding"]) == (None, coding)
    assert "accept-encoding" in ",".join(packed.headers.get_all("Vary")).lower()
    assert decode(packed.body) == whole.body


def test_chunks_are_not_compressed_twice(plain):
    reply = fetch(f"{plain.dataset()}/rechunk/time=-1/zarr/v/c/0/0/0", {"Accept-Encoding": "gzip, zstd"})
    assert (reply.status, reply.headers["Content-Encoding"]) == (200, None)


def test_json_logs_are_one_object_a_line_with_no_token(guarded):
    fetch(f"{guarded.dataset()}/series?var=marked%0A%22forged&lat=1&lon=1", bearer())
    wait_for(lambda: "/datasets/d/series" in guarded.log(), "the request's line")
    assert all({"timestamp", "level"} <= json.loads(line).keys() for line in guarded.log().splitlines())
    assert "s3cret" not in guarded.log()


def test_a_request_cannot_forge_a_line_of_the_text_log(folder):
    with serve(f"d={folder}", env=ACCESS_LOG) as server:
        fetch(f"{server.dataset()}/series?var=x%0Aforged%1B%5B2J&lat=1&lon=1")
        wait_for(lambda: "/datasets/d/series" in server.log(), "the request's line")
        assert "\nforged" not in server.log()
        assert "\x1b" not in server.log()


def test_metrics_count_requests_without_a_label_for_each_url(plain):
    before = metric(plain, "zarrgate_requests_total")
    for number in range(5):
        fetch(f"{plain.url}/datasets/made-up-{number}/zarr/zarr.json")
    assert metric(plain, "zarrgate_requests_total") - before in (5, 6), "the first scrape may count too"
    text = fetch(f"{plain.url}/metrics").text
    assert "made-up" not in text
    assert all(re.fullmatch(r"#.*|zarrgate_\w+(\{.*\})? [\d.e+-]+", line) for line in text.splitlines())
