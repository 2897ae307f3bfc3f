"""Archives and indexes on a web server: what is read, how often, and what may be read."""

import base64
import json
import shutil
import ssl
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from kerchunk.hdf import SingleHdf5ToZarr

from support.remote_cases import POINT_FLAGS, assert_series, assert_serves, field, series, web, write, write_days
from support.remote_proxy import Fault, Proxy, proxy
from support.server import fetch, run, serve, wait_for

__all__ = ["web"]

DAYS = ("--start", "2020-01-01", "--end", "2020-01-03")


@pytest.fixture
def rain(tmp_path: Path, web: Proxy) -> xr.Dataset:
    return write_days(tmp_path / "www/rain")


def pattern(url: str) -> str:
    return f"{url}/rain/rain_{{time:%Y%m%d}}.nc"


def indexed(tmp_path: Path, url: str, name: str = "rain.parq") -> Path:
    run("index", pattern(url), *DAYS, "-o", tmp_path / name)
    return tmp_path / name


def test_a_list_of_urls_is_one_dataset(web: Proxy, rain: xr.Dataset) -> None:
    with serve(*(f"d={web.url}/rain/rain_2020010{day}.nc" for day in (3, 1, 2))) as server:
        assert_series(series(server).text, rain.rain)
        for view in ("zarr", "zarr2", "rechunk/timeseries/zarr"):
            assert_serves(server, rain, view)


def test_a_text_file_lists_urls(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    (tmp_path / "urls.txt").write_text("".join(f"{web.url}/rain/rain_2020010{day}.nc\r\n" for day in (1, 2, 3)))
    assert_series(run("series", tmp_path / "urls.txt", *POINT_FLAGS).stdout, rain.rain)


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl")
def test_https_needs_a_trusted_certificate(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    leaf = ("-addext", "basicConstraints=critical,CA:FALSE")
    subprocess.run([*request.split(), *leaf, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with proxy(web.url, tls=tls) as secure:
        args = ("series", pattern(secure.url), *DAYS, *POINT_FLAGS)
        refused = run(*args, check=False)
        assert refused.returncode != 0
        assert secure.requests == []
        assert_series(run(*args, env={"SSL_CERT_FILE": str(certificate)}).stdout, rain.rain)
    assert "certificate" in refused.stderr


@pytest.mark.parametrize(("scheme", "endpoint"), [("gs", "GOOGLE_BASE_URL"), ("az", "AZURE_STORAGE_ENDPOINT")])
def test_other_clouds_are_read_anonymously(web: Proxy, rain: xr.Dataset, scheme: str, endpoint: str) -> None:
    """Their reads are plain ranged GETs of `/bucket/key`, which nginx can stand in for."""
    env = {endpoint: web.url, "AZURE_STORAGE_ACCOUNT_NAME": "account"}
    assert_series(run("series", pattern(f"{scheme}:/"), *DAYS, *POINT_FLAGS, env=env).stdout, rain.rain)
    assert not any("authorization" in request.headers for request in web.requests)


@pytest.mark.parametrize("stale", [False, True])
def test_a_kerchunk_index_is_compared_with_a_remote_file_at_first_use(tmp_path: Path, web: Proxy, stale: bool) -> None:
    path = tmp_path / "www/one.nc"
    expected = write(field(pd.date_range("2020-01-01", periods=4)), path)
    with path.open("rb") as file:
        (tmp_path / "refs.json").write_text(json.dumps(SingleHdf5ToZarr(file, f"{web.url}/one.nc").translate()))
    if stale:
        write(expected.assign(rain=expected.rain.assign_attrs(scale_factor=2.0)), path)
    with serve(f"d={tmp_path}/refs.json", "--allow", web.url) as server:
        reply = series(server)
    if stale:
        assert reply.status >= 500
        assert "zarrgate index" in reply.json()["error"]
    else:
        assert_series(reply.text, expected.rain)


def test_netcdf3_is_read_by_range(tmp_path: Path, web: Proxy) -> None:
    expected = field(pd.date_range("2020-01-01", periods=200))
    expected.to_netcdf(tmp_path / "www/old.nc", format="NETCDF3_64BIT", unlimited_dims=["time"])
    assert_series(run("series", f"{web.url}/old.nc", *POINT_FLAGS).stdout, expected.rain)
    assert all("range" in request.headers for request in web.gets())


def test_a_name_with_a_space_and_a_percent_sign(tmp_path: Path, web: Proxy) -> None:
    expected = write(field(pd.date_range("2020-01-01", periods=4)), tmp_path / "www/rain 50%.nc")
    run("index", f"{web.url}/rain%2050%25.nc", "-o", tmp_path / "i.parq")
    assert_series(run("series", tmp_path / "i.parq", "--allow", web.url, *POINT_FLAGS).stdout, expected.rain)


@pytest.mark.parametrize("name", ["rain.parq", "rain.json"])
def test_an_index_on_the_server_reads_the_files_beside_it(
    tmp_path: Path, web: Proxy, rain: xr.Dataset, name: str
) -> None:
    indexed(tmp_path / "www", web.url, name)
    with serve(f"d={web.url}/{name}") as server:
        assert_serves(server, rain)


def test_every_command_takes_urls(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    source, cache = (pattern(web.url), *DAYS), ("--cache-dir", tmp_path / "cache")
    assert "rain" in json.dumps(json.loads(run("inspect", *source, "--json").stdout))
    run("verify", indexed(tmp_path, web.url), "--allow", web.url)
    run("export", source[0], tmp_path / "out.zarr", *DAYS)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr").rain.load(), rain.rain)
    run("warm", *source, *cache, "--var", "rain")
    web.forget()
    assert_series(run("series", *source, *cache, *POINT_FLAGS).stdout, rain.rain)
    assert web.gets() == []


def test_indexing_reads_only_metadata_in_few_round_trips(tmp_path: Path, web: Proxy) -> None:
    path = tmp_path / "www/big.nc"
    write(field(pd.date_range("2020-01-01", periods=500), shape=(48, 96)), path, chunks=(1, 24, 96))
    web.delay_seconds = 0.1
    run("index", f"{web.url}/big.nc", "-o", tmp_path / "big.parq")
    assert web.body_bytes < path.stat().st_size / 10
    # The thousand chunks hang from some eighteen leaves of a B-tree, which are asked for together.
    assert web.most_in_flight >= 8


def test_near_chunks_come_in_one_request(tmp_path: Path, web: Proxy) -> None:
    expected = write(field(pd.date_range("2020-01-01", periods=200)), tmp_path / "www/one.nc")
    with serve(f"d={web.url}/one.nc") as server:
        web.forget()
        assert_series(series(server).text, expected.rain)
    assert 1 <= len(web.gets()) <= 8


@pytest.mark.parametrize(("flags", "fewest", "most"), [((), 8, 12), (("--requests-per-host", 3), 3, 3)])
def test_requests_overlap_up_to_the_cap(
    tmp_path: Path, web: Proxy, flags: tuple[object, ...], fewest: int, most: int
) -> None:
    expected = write_days(tmp_path / "www/rain", days=12)
    with serve(f"d={pattern(web.url)}", "--start", "2020-01-01", "--end", "2020-01-12", *flags) as server:
        web.forget()
        web.delay_seconds = 0.4
        assert_series(series(server).text, expected.rain)
    assert fewest <= web.most_in_flight <= most


def test_a_repeat_asks_for_no_data_even_after_a_restart(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    cache = tmp_path / "cache"
    args = (f"d={pattern(web.url)}", *DAYS, "--cache-dir", cache)
    with serve(*args) as server:
        assert series(server).headers["Zarrgate-Cache"] == "source"
        assert_serves(server, rain)
        chunks = 3 * 6 * 4
        wait_for(lambda: len(list(cache.glob("fetched/**/*.zgc"))) >= chunks, "fetched bytes to reach the disk")
        web.forget()
        assert_series(series(server).text, rain.rain)
        assert_serves(server, rain)
        assert web.requests == []
    with serve(*args) as server:
        assert_series(series(server).text, rain.rain)
        assert_serves(server, rain)
    assert web.gets() == []


def test_fetched_bytes_never_evict_tiles(tmp_path: Path, web: Proxy) -> None:
    times, cache = pd.date_range("2020-01-01", periods=48), tmp_path / "cache"
    expected = write(field(times, shape=(128, 128)), tmp_path / "www/big.nc", chunks=(24, 32, 32))
    with serve(f"d={web.url}/big.nc", "--cache-dir", cache, "--cache-size", "1MiB") as server:
        assert_series(series(server).text, expected.rain)
        tiles = wait_for(lambda: list(cache.glob("tiles/**/*.zgc")), "a tile to reach the disk")
        assert_serves(server, expected)
        assert web.body_bytes > 2 << 20
        server.process.terminate()
        server.process.wait()
    assert all(tile.exists() for tile in tiles)
    assert sum(entry.stat().st_size for entry in cache.glob("fetched/**/*.zgc")) <= 1 << 20


@pytest.mark.parametrize("allowed", [None, "{url}/rai", "{url}/rain/other", "{other_port}/rain", "{https}/rain"])
def test_an_index_reads_no_url_that_is_not_allowed(
    tmp_path: Path, web: Proxy, rain: xr.Dataset, allowed: str | None
) -> None:
    index = indexed(tmp_path, web.url)
    web.forget()
    with proxy(web.url) as other:
        near = {"url": web.url, "other_port": other.url, "https": web.url.replace("http", "https")}
        flags = ("--allow", allowed.format(**near)) if allowed else ()
        result = run("series", index, *flags, *POINT_FLAGS, check=False)
    assert result.returncode != 0
    assert "--allow" in result.stderr
    assert web.requests == []


def test_cached_data_obeys_allow(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    args = (indexed(tmp_path, web.url), "--cache-dir", tmp_path / "cache")
    run("warm", *args, "--allow", f"{web.url}/rain")
    assert_series(run("series", *args, "--allow", f"{web.url}/rain", *POINT_FLAGS).stdout, rain.rain)
    assert "--allow" in run("series", *args, *POINT_FLAGS, check=False).stderr


def test_a_redirect_is_followed_only_to_an_allowed_prefix(web: Proxy, rain: xr.Dataset) -> None:
    with proxy(web.url) as old:
        old.faults.append(Fault("/rain/", status=302, headers={"location": web.url + "{target}"}))
        args = ("series", pattern(old.url.replace("//", "//me:hunter2@")), *DAYS, *POINT_FLAGS)
        refused = run(*args, check=False)
        assert refused.returncode != 0
        assert "--allow" in refused.stderr
        assert web.requests == []
        assert_series(run(*args, "--allow", f"{web.url}/rain").stdout, rain.rain)
    assert all("authorization" in request.headers for request in old.requests)
    assert not any("authorization" in request.headers for request in web.requests)


def test_a_redirect_loop_ends(web: Proxy, rain: xr.Dataset) -> None:
    web.faults.append(Fault("/rain/", status=307, headers={"location": "{target}"}))
    result = run("series", f"{web.url}/rain/rain_20200101.nc", *POINT_FLAGS, check=False)
    assert result.returncode != 0
    assert "redirects too often" in result.stderr


def test_credentials_in_a_url_are_sent_and_never_shown(tmp_path: Path, web: Proxy, rain: xr.Dataset) -> None:
    source, cache = pattern(web.url.replace("//", "//me:hunter2@")) + "?token=opensesame", tmp_path / "cache"
    shown = []
    for out in ("i.parq", "i.json"):
        result = run("index", source, "--start", "2020-01-01", "--end", "2020-01-04", "-o", tmp_path / out)
        shown += [result.stdout, result.stderr]
    shown.append(run("inspect", source, *DAYS).stdout)
    shown.append(run("index", source, "-o", tmp_path / "no-range.parq", check=False).stderr)
    with serve(f"d={source}", *DAYS, "--cache-dir", cache, env={"ZARRGATE_LOG": "trace"}) as server:
        assert_series(series(server).text, rain.rain)
        web.faults.append(Fault(status=403, body=b"hunter2 and opensesame are wrong"))
        failed = series(server, "lat=60&lon=40")
        assert failed.status >= 500
        shown += [failed.text, server.log()]
        shown += [fetch(server.url + path).text for path in ("/datasets", "/datasets/d", "/metrics", "/readyz")]
    basic = base64.b64encode(b"me:hunter2").decode()
    assert all(request.headers["authorization"] == f"Basic {basic}" for request in web.requests)
    assert all(request.target.endswith("?token=opensesame") for request in web.requests)
    for path in tmp_path.rglob("*"):
        if path.is_file():
            is_table = path.read_bytes().startswith(b"PAR1")
            shown.append(pd.read_parquet(path).to_csv() if is_table else path.read_text(errors="replace"))
    assert [text for text in shown if any(secret in text for secret in ("hunter2", "opensesame", basic))] == []


def test_a_glob_on_a_web_server_suggests_a_pattern(web: Proxy, rain: xr.Dataset) -> None:
    result = run("inspect", f"{web.url}/rain/*.nc", check=False)
    assert result.returncode != 0
    assert "{time" in result.stderr
