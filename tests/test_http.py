"""The Zarr routes behave as HTTP clients and caches expect."""

import gzip
import signal
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from support.archives import at, field, netcdf, put, write_period, write_regular
from support.client import ask, open_array, read, refusal, series
from support.server import fetch, serve, wait_for

CHUNK = "zarr/v/c/1/0/1"
RESOURCES = [CHUNK, "zarr2/v/1.0.1", "zarr/zarr.json", "zarr2/.zmetadata", "rechunk/time=-1/zarr/v/c/0/0/0"]
WANT = field(range(12), (6, 8))


@pytest.fixture(scope="module")
def server(regular_archive):
    with serve(f"d={regular_archive}") as server:
        yield server


def test_the_catalogue_describes_the_dataset(server):
    assert fetch(server.url + "/healthz").status == 200
    [entry] = fetch(server.url + "/datasets").json()["datasets"]
    about = fetch(entry["url"]).json()
    assert (about["id"], about["version"]) == ("d", entry["version"])
    assert about["dimensions"] == {"time": 12, "lat": 6, "lon": 8}
    wanted = {"dims": ["time", "lat", "lon"], "shape": [12, 6, 8], "chunks": [4, 4, 4], "units": "K", "series": True}
    assert {key: about["variables"]["v"][key] for key in wanted} == wanted
    assert (about["time"]["start"], about["time"]["end"]) == ("2003-01-01T00:00:00", "2003-01-12T00:00:00")
    extent = about["extent"]
    assert 9.75 <= extent["west"] <= 10 and 13.5 <= extent["east"] <= 13.75
    assert 39.75 <= extent["south"] <= 40 and 42.5 <= extent["north"] <= 42.75
    for view in ["zarr", "zarr2", "timeseries", "pinned"]:
        np.testing.assert_array_equal(open_array(about["urls"][view].rstrip("/"))[...], WANT)
    assert fetch(about["urls"]["series"]).text.startswith("time,v")


@pytest.mark.parametrize("path", RESOURCES)
def test_head_gives_the_headers_of_get(server, path):
    full, head = (fetch(f"{server.dataset()}/{path}", method=method) for method in ["GET", "HEAD"])
    assert (head.status, head.body) == (200, b"")
    assert (head.headers["ETag"], int(head.headers["Content-Length"])) == (full.headers["ETag"], len(full.body))


@pytest.mark.parametrize("path", [*RESOURCES, "series?lat=40&lon=10"])
def test_a_matching_etag_gives_304(server, path):
    url = f"{server.dataset()}/{path}"
    first = fetch(url)
    tag = first.headers["ETag"]
    assert "no-cache" in first.headers["Cache-Control"]
    for condition in [tag, f'"other", {tag}', "W/" + tag.removeprefix("W/")]:
        again = fetch(url, {"If-None-Match": condition})
        assert (again.status, again.body, again.headers["ETag"]) == (304, b"", tag)
    assert fetch(url, {"If-None-Match": '"other"'}).body == first.body


def test_formats_chosen_by_accept_do_not_share_an_etag(server):
    text = ask(server.dataset(), **at(0, 0))
    other = ask(server.dataset(), {"Accept": "application/json", "If-None-Match": text.headers["ETag"]}, **at(0, 0))
    assert other.status == 200
    assert "accept" in ",".join(other.headers.get_all("Vary")).lower().replace(" ", "").split(",")


@pytest.mark.parametrize("path", RESOURCES)
def test_ranges(server, path):
    url = f"{server.dataset()}/{path}"
    whole = fetch(url).body
    size = len(whole)
    for spelled, first, last in [
        ("3-9", 3, 9),
        ("5-", 5, size - 1),
        ("-4", size - 4, size - 1),
        ("0-9999999", 0, size - 1),
    ]:
        part = fetch(url, {"Range": f"bytes={spelled}", "Accept-Encoding": "gzip"})
        assert (part.status, part.body) == (206, whole[first : last + 1])
        assert part.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
    beyond = fetch(url, {"Range": f"bytes={size}-"})
    assert (beyond.status, beyond.headers["Content-Range"]) == (416, f"bytes */{size}")
    stale = fetch(url, {"Range": "bytes=3-9", "If-Range": '"other"'})
    assert (stale.status, stale.body) == (200, whole)


def test_replies_are_compressed_only_on_request(server):
    url = server.dataset() + "/zarr/zarr.json"
    plain, packed = fetch(url), fetch(url, {"Accept-Encoding": "gzip"})
    assert (plain.headers["Content-Encoding"], packed.headers["Content-Encoding"]) == (None, "gzip")
    assert gzip.decompress(packed.body) == plain.body


@pytest.mark.parametrize("path", [CHUNK, "zarr2/v/1.0.1"])
def test_stored_bytes_pass_through_under_a_blosc_header(regular_archive, server, path):
    with h5py.File(regular_archive / "01.nc") as file:
        _, stored = file["v"].id.read_direct_chunk((0, 0, 4))
    assert fetch(f"{server.dataset()}/{path}").body[24:] == stored


@pytest.mark.parametrize(
    "path",
    [
        *(f"zarr/{name}" for name in [".zgroup", ".zattrs", ".zmetadata", "v/.zarray", "nothing/zarr.json"]),
        *(f"zarr2/{name}" for name in ["zarr.json", "v/zarr.json", "v/.zgroup", ".zarray", "v/0.0", "v/0.0.0.0"]),
        *(f"zarr/v/c/{key}" for key in ["3/0/0", "0/2/0", "-1/0/0", "a/0/0", f"{2**64}/0/0"]),
        "zarr/..%2F..%2F00.nc",
    ],
)
def test_what_does_not_exist_is_404(server, path):
    assert refusal(fetch(f"{server.dataset()}/{path}"), 404)


def test_an_unknown_dataset_is_404(server):
    assert "nothing" in refusal(fetch(server.dataset("nothing") + "/zarr/zarr.json"), 404)


@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST"])
def test_stores_are_read_only(server, method):
    assert fetch(f"{server.dataset()}/{CHUNK}", method=method).status == 405


def test_other_origins_get_no_cors_by_default(server):
    assert "Access-Control-Allow-Origin" not in fetch(server.dataset(), {"Origin": "http://localhost:1"}).headers


def test_odd_names_stay_text_in_listings_and_work_as_keys(tmp_path):
    name = "a <b>&c #1 é%41"
    with netcdf(tmp_path / "d.nc", range(2)) as file:
        put(file, name, field(range(2)))
    with serve(tmp_path / "d.nc") as server:
        assert "<b>" not in fetch(server.dataset() + "/zarr/").text
        assert fetch(server.dataset() + "/zarr/a%20%3Cb%3E%26c%20%231%20%C3%A9%2541/c/0/0/0").status == 200
        assert list(series(server.dataset(), var=name, **at(0, 0)).values(name)) == [1, 13]


def test_a_pinned_version_is_immutable_until_it_is_replaced(tmp_path):
    write_regular(tmp_path, files=2)
    with serve(f"d={tmp_path}") as server:
        old = fetch(server.dataset()).json()["version"]
        pinned = fetch(f"{server.dataset()}@{old}/{CHUNK}")
        assert "immutable" in pinned.headers["Cache-Control"]
        assert pinned.body == fetch(f"{server.dataset()}/{CHUNK}").body
        tag = fetch(server.dataset() + "/zarr/zarr.json").headers["ETag"]

        write_period(tmp_path / "02.nc", range(8, 12), WANT[8:])
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: fetch(server.dataset()).json().get("version", old) != old, "the reload")
        assert refusal(fetch(f"{server.dataset()}@{old}/{CHUNK}"), 410)
        assert fetch(server.dataset() + "/zarr/zarr.json", {"If-None-Match": tag}).status == 200
        np.testing.assert_array_equal(read(server.dataset()), WANT)


def test_a_broken_dataset_is_503_beside_a_good_one(regular_archive, tmp_path):
    (tmp_path / "bad.json").write_text("{")
    with serve(f"d={regular_archive}", tmp_path / "bad.json", ready=False) as server:
        server.wait_until_settled()
        for path in ["zarr/zarr.json", "zarr/v/c/0/0/0", "zarr2/.zmetadata", "series?lat=1&lon=1"]:
            assert str(tmp_path) not in refusal(fetch(f"{server.dataset('bad')}/{path}"), 503)
        assert str(tmp_path) not in fetch(server.url + "/datasets").text
        np.testing.assert_array_equal(read(server.dataset()), WANT)


def test_concurrent_first_reads_all_get_their_own_values(regular_archive):
    cells = [(y, x) for y in range(6) for x in range(8)]
    with serve(f"d={regular_archive}") as server, ThreadPoolExecutor(16) as pool:
        got = list(pool.map(lambda cell: series(server.dataset(), **at(*cell)).values(), cells))
    np.testing.assert_array_equal(got, [WANT[:, y, x] for y, x in cells])
