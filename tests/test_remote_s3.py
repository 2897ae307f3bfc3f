"""Archives, indexes and Zarr stores in a bucket of a real S3 server."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
import xarray as xr
from kerchunk.df import refs_to_dataframe
from kerchunk.hdf import SingleHdf5ToZarr

from support.remote_cases import (
    POINT_FLAGS,
    assert_series,
    assert_serves,
    field,
    series,
    stacked,
    store_step,
    write,
    write_days,
    write_store,
)
from support.remote_proxy import Fault, Proxy, proxy
from support.remote_s3 import BUCKET, KEY_ID, S3, SECRET, WEED, aws_environment, seaweedfs
from support.server import run, serve

pytestmark = [
    pytest.mark.skipif(WEED is None, reason="needs SeaweedFS (`weed`) on PATH"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part"),
]

OPEN, CLOSED = f"s3://{BUCKET}/open", f"s3://{BUCKET}/closed"


@pytest.fixture(scope="module")
def s3() -> Iterator[S3]:
    with seaweedfs() as server:
        yield server


@pytest.fixture(scope="module")
def rain(s3: S3, tmp_path_factory: pytest.TempPathFactory) -> xr.Dataset:
    folder = tmp_path_factory.mktemp("rain")
    expected = write_days(folder / "2020")
    (folder / "README.txt").write_text("Not NetCDF.")
    for prefix in ("open/rain", "closed/rain"):
        s3.upload(folder, prefix)
    return expected


@pytest.fixture
def front(s3: S3) -> Iterator[Proxy]:
    with proxy(s3.url) as running:
        yield running


@pytest.mark.parametrize(
    "source",
    [
        ("rain",),
        ("rain/*/rain_2020010[1-3].nc",),
        ("rain/**/*.nc",),
        ("rain/{time:%Y}/rain_{time:%Y%m%d}.nc", "--start", "2020-01-01", "--end", "2020-01-05"),
    ],
    ids=["folder", "glob", "deep glob", "pattern"],
)
def test_a_bucket_is_read_anonymously(front: Proxy, rain: xr.Dataset, source: tuple[str, ...]) -> None:
    with serve(f"d={OPEN}/{source[0]}", *source[1:], env=aws_environment(front.url)) as server:
        assert_series(series(server).text, rain.rain)
        assert_serves(server, rain)
    assert not any("authorization" in request.headers for request in front.requests)
    assert all("if-match" in request.headers for request in front.gets() if request.target.endswith(".nc"))


def test_a_role_is_asked_for_only_on_request(front: Proxy, s3: S3, rain: xr.Dataset) -> None:
    role = {"AccessKeyId": KEY_ID, "SecretAccessKey": SECRET, "Token": "", "Expiration": "2200-01-01T00:00:00Z"}
    with proxy(s3.url) as metadata:
        metadata.faults.append(Fault("security-credentials/role", status=200, body=json.dumps(role).encode()))
        metadata.faults.append(Fault("/latest/", status=200, body=b"role"))
        env = aws_environment(front.url) | {"AWS_METADATA_ENDPOINT": metadata.url}
        assert_series(run("series", f"{OPEN}/rain", *POINT_FLAGS, env=env).stdout, rain.rain)
        assert metadata.requests == []
        result = run("series", f"{CLOSED}/rain", "--instance-credentials", *POINT_FLAGS, env=env)
    assert_series(result.stdout, rain.rain)


def test_keys_are_used_and_never_shown(tmp_path: Path, front: Proxy, rain: xr.Dataset) -> None:
    env = aws_environment(front.url, keys=True) | {"ZARRGATE_LOG": "trace"}
    made = run("index", f"{CLOSED}/rain", "-o", tmp_path / "rain.json", env=env)
    shown = [made.stdout, made.stderr, (tmp_path / "rain.json").read_text()]
    with serve(f"d={tmp_path}/rain.json", "--allow", CLOSED, env=env) as server:
        assert_series(series(server).text, rain.rain)
        # S3 repeats the key's id when it refuses a signature.
        front.faults.append(
            Fault(status=403, body=f"<Error><AWSAccessKeyId>{KEY_ID}</AWSAccessKeyId></Error>".encode())
        )
        failed = series(server, "lat=60&lon=40")
        shown += [failed.text, server.log(), run("inspect", f"{CLOSED}/rain", env=env, check=False).stderr]
    assert failed.status >= 500
    assert [text for text in shown if KEY_ID in text or SECRET in text] == []


@pytest.mark.parametrize("keys", [{}, {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": "wrong"}])
def test_a_refusal_points_to_the_credentials(s3: S3, rain: xr.Dataset, keys: dict[str, str]) -> None:
    result = run("inspect", f"{CLOSED}/rain", env=aws_environment(s3.url) | keys, check=False)
    assert result.returncode != 0
    assert "credentials" in result.stderr


def test_the_region_is_learnt_from_the_first_refusal(front: Proxy, rain: xr.Dataset) -> None:
    front.faults.append(Fault(BUCKET, times=1, status=301, headers={"x-amz-bucket-region": "sa-east-1"}))
    result = run("series", f"{CLOSED}/rain", *POINT_FLAGS, env=aws_environment(front.url, keys=True))
    assert_series(result.stdout, rain.rain)
    assert all("/sa-east-1/s3/" in request.headers["authorization"] for request in front.requests[1:])


@pytest.mark.parametrize("name", ["rain.parq", "rain.json"])
def test_an_index_in_the_bucket(tmp_path: Path, s3: S3, rain: xr.Dataset, name: str) -> None:
    env = aws_environment(s3.url)
    run("index", f"{OPEN}/rain", "-o", tmp_path / name, env=env)
    s3.upload(tmp_path, "open")
    with serve(f"d={OPEN}/{name}", env=env) as server:
        assert_serves(server, rain)


@pytest.mark.parametrize("name", ["refs.parq", "refs.json"])
def test_a_kerchunk_index_whose_references_have_no_scheme(tmp_path: Path, s3: S3, name: str) -> None:
    path, env = tmp_path / "up/one.nc", aws_environment(s3.url)
    expected = write(field(pd.date_range("2020-01-01", periods=4)), path)
    with path.open("rb") as file:
        refs = SingleHdf5ToZarr(file, f"{BUCKET}/open/bare/one.nc", inline_threshold=0).translate()
    (tmp_path / "up/refs.json").write_text(json.dumps(refs))
    refs_to_dataframe(refs, str(tmp_path / "up/refs.parq"))
    remote = s3.upload(tmp_path / "up", "open/bare")
    for index in ((tmp_path / "up" / name, "--base", "s3://"), (f"{remote}/{name}",)):
        assert_series(run("series", *index, *POINT_FLAGS, env=env).stdout, expected.rain)


@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_an_object_that_changed_is_a_5xx(tmp_path: Path, s3: S3, change: str) -> None:
    write(field(pd.date_range("2020-01-01", periods=4)), tmp_path / "one.nc")
    with serve(f"d={s3.upload(tmp_path, f'open/{change}')}", env=aws_environment(s3.url)) as server:
        s3.store().delete(f"open/{change}/one.nc")
        if change == "replaced":
            write(field(pd.date_range("2021-01-01", periods=4)), tmp_path / "one.nc")
            s3.upload(tmp_path, f"open/{change}")
        reply = series(server)
    assert reply.status >= 500
    assert "one.nc" in reply.json()["error"]


def test_update_reads_only_the_new_object(tmp_path: Path, s3: S3, front: Proxy) -> None:
    expected, env = write_days(tmp_path / "all"), aws_environment(front.url)
    (tmp_path / "new").mkdir()
    (tmp_path / "all/rain_20200103.nc").rename(tmp_path / "new/rain_20200103.nc")
    index = ("index", s3.upload(tmp_path / "all", "open/growing"), "-o", tmp_path / "i.parq")
    run(*index, env=env)
    s3.upload(tmp_path / "new", "open/growing")
    front.forget()
    run(*index, "--update", env=env)
    read = {request.target.rpartition("/")[2] for request in front.gets() if request.target.endswith(".nc")}
    assert read == {"rain_20200103.nc"}
    assert_series(run("series", tmp_path / "i.parq", "--allow", OPEN, *POINT_FLAGS, env=env).stdout, expected.rain)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_hourly_stores_in_a_bucket(tmp_path: Path, s3: S3, zarr_format: Literal[2, 3]) -> None:
    times, pattern = pd.date_range("2016-09-01", periods=3, freq="h"), "{time:%Y%m%d}/{time:%Y%m%d_%H}z_anl.zarr"
    for time in times:
        write_store(store_step(time), tmp_path / pattern.format(time=time), zarr_format, consolidated=False)
    source = f"d={s3.upload(tmp_path, f'open/v{zarr_format}')}/{pattern}"
    with serve(source, "--start", "2016-09-01", "--end", "2016-09-01T04", env=aws_environment(s3.url)) as server:
        assert_serves(server, stacked(times))
