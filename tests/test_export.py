"""`zarrgate export` to Zarr, read back by zarr-python and TensorStore."""

import json
import shutil

import numpy as np
import pytest
import tensorstore
import xarray as xr
import zarr

from support.archives import field, netcdf, periods, put, touch_later, write_period, write_regular
from support.oracle import assert_dataset, decoded, expected
from support.remote_s3 import BUCKET, WEED, aws_environment, seaweedfs
from support.server import run

SMALL = ("--chunks", "time=-1,lat=4,lon=4")


def opened(store):
    return decoded(xr.open_zarr(store, decode_cf=False, chunks=None, consolidated=True))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(*args):
    result = run("export", *args, check=False)
    assert result.returncode != 0
    return result.stderr


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Files of unequal length, in chunks that divide nothing, with every kind of variable."""
    folder, rng = tmp_path_factory.mktemp("archive"), np.random.default_rng(0)
    for path, steps in periods(folder, [20, 7, 33]):
        with netcdf(path, steps, (9, 22)) as file:
            file.title = "Größe"
            values = rng.integers(-1, 500, (len(steps), 9, 22), "i2")
            packing = {"scale_factor": np.float32(0.5), "units": "K", "grid_mapping": "crs"}
            put(file, "v", values, attrs=packing, fill_value=-1, zlib=True, chunksizes=(6, 5, 7))
            put(file, "repacked", values, attrs={"add_offset": float(len(steps))}, fill_value=-1)
            put(file, "label", np.array([f"é{step}" for step in steps], object), ("time",))
            put(file, "mask", np.arange(9 * 22, dtype="u1").reshape(9, 22), ("lat", "lon"))
            put(file, "crs", np.int32(7), (), {"grid_mapping_name": "latitude_longitude"})
    return folder, expected(folder)


@pytest.mark.parametrize(
    "options",
    [
        (),
        SMALL,
        (*SMALL, "--zarr-format", "2"),
        (*SMALL, "--shards", "none", "--codec", "lz4", "--level", "9", "--shuffle", "bit"),
        ("--chunks", "time=7,lat=2,lon=3", "--shards", "time=14,lat=4,lon=9", "--codec", "zlib", "--shuffle", "none"),
        ("--chunks", "time=1,lat=-1,lon=-1", "--codec", "none"),
        ("--chunks", "timeseries", "--level", "5"),
        (*SMALL, "--codec", "zstd", "--level", "12"),
    ],
    ids=" ".join,
)
def test_an_export_equals_the_files(archive, tmp_path, options):
    folder, want = archive
    run("export", folder, tmp_path / "out", *options)
    got = opened(tmp_path / "out")
    assert_dataset(got, want)
    assert got.attrs["title"] == "Größe"
    assert not [key for key in contents(tmp_path / "out") if "zarrgate" in key]
    driver = "zarr" if "--zarr-format" in options else "zarr3"
    array = tensorstore.open({"driver": driver, "kvstore": f"file://{tmp_path}/out/v"}).result()
    np.testing.assert_array_equal(array.read().result(), (want.v * 2).fillna(-1))


def test_small_chunks_are_sharded_under_blosc_zstd(archive, tmp_path):
    run("export", archive[0], tmp_path / "out", *SMALL)
    array = zarr.open_array(tmp_path / "out/v")
    assert (array.chunks, array.shards) == ((60, 4, 4), (60, 12, 24))
    settings = json.loads((tmp_path / "out/v/zarr.json").read_text())["codecs"][0]["configuration"]["codecs"][1]
    assert settings["configuration"].items() >= {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"}.items()


def test_clipping_by_variable_box_and_time(archive, tmp_path):
    folder, want = archive
    clips = ("--var", "v", "--bbox", "11.2,40.5,17,43.1", "--start", "2003-01-04", "--end", "2003-02")
    run("export", folder, tmp_path / "out", *SMALL, *clips)
    got = opened(tmp_path / "out")
    assert set(got.variables) == {"v", "crs", "time", "lat", "lon"}
    assert_dataset(
        got, want[["v"]].sel(lon=slice(11.2, 17), lat=slice(40.5, 43.1), time=slice("2003-01-04", "2003-02"))
    )


@pytest.mark.parametrize(("first", "bbox", "west"), [(0, "-70,0,45,90", -70), (-180, "110,0,-135,90", 110)])
@pytest.mark.parametrize("chunk", [1, 3, 7, -1])
def test_a_box_across_the_seam_has_rising_longitudes(tmp_path, first, bbox, west, chunk):
    lon, values = first + 10.0 * np.arange(36), field(range(5), (3, 36))
    with netcdf(tmp_path / "a.nc", range(5), (3, 36), lon=lon) as file:
        put(file, "v", values, zlib=True, chunksizes=(2, 2, 5))
        put(file, "lon_bnds", np.stack([lon - 5, lon + 5], 1), ("lon", "nv"))
        file["lon"].bounds = "lon_bnds"
    run("export", tmp_path / "a.nc", tmp_path / "out", "--bbox", bbox, "--chunks", f"lon={chunk}", "--shards", "none")
    got, wanted = xr.open_zarr(tmp_path / "out"), west + 10 * np.arange(12)
    np.testing.assert_array_equal(got.lon, wanted)
    np.testing.assert_array_equal(got.lon_bnds, np.stack([wanted - 5, wanted + 5], 1))
    np.testing.assert_array_equal(got.v, values[:, :, (wanted - first) % 360 // 10])


def test_frames_larger_than_memory_pass_through_the_disk(tmp_path):
    values = np.random.default_rng(1).integers(0, 9, (200, 90, 130), "i4")
    with netcdf(tmp_path / "a.nc", range(200), (90, 130)) as file:
        put(file, "v", values, zlib=True, complevel=1, chunksizes=(1, 90, 130))
    options = ("--chunks", "time=-1,lat=16,lon=16", "--codec", "lz4", "--memory", "16MiB")
    run("export", tmp_path / "a.nc", tmp_path / "out", *options)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/v"), values)


@pytest.mark.parametrize("parts", [["0/3", "2/3", "1/3"], ["1/2", "2/2"]], ids=" ".join)
@pytest.mark.parametrize("version", ["2", "3"])
def test_parts_make_the_same_store_and_only_the_last_lets_it_open(archive, tmp_path, parts, version):
    options = (*SMALL, "--zarr-format", version, "--shards", "lon=8" if version == "3" else "none")
    run("export", archive[0], tmp_path / "whole", *options)
    for part in parts:
        for path in ("shared", "shared/v"):
            with pytest.raises((FileNotFoundError, zarr.errors.NodeNotFoundError)):
                zarr.open(tmp_path / path, mode="r")
        run("export", archive[0], tmp_path / "shared", *options, "--part", part)
    assert contents(tmp_path / "shared") == contents(tmp_path / "whole")


def test_an_unfinished_export_resumes_and_keeps_what_is_written(archive, tmp_path):
    (folder, want), out = archive, tmp_path / "out"
    options = (*SMALL, "--shards", "none")
    run("export", folder, out, *options, "--part", "0/2")
    emptied, *kept = sorted((out / "v/c").glob("*/*/*"))
    emptied.write_bytes(b"")
    (out / "v/c/0/0/0Ab12Cd.zarrgate-partial").write_bytes(b"left by a crash")
    inodes = [path.stat().st_ino for path in kept]
    assert "--overwrite" in refused(folder, out, *options, "--level", "2")
    run("export", folder, out, *options)
    assert kept and [path.stat().st_ino for path in kept] == inodes
    assert not [key for key in contents(out) if "zarrgate" in key]
    assert_dataset(opened(out), want)


def test_an_export_does_not_resume_on_changed_sources(tmp_path):
    write_regular(tmp_path / "in")
    command = (tmp_path / "in", tmp_path / "out", *SMALL, "--shards", "none")
    run("export", *command, "--part", "0/2")
    write_period(tmp_path / "in/00.nc", range(4), -field(range(4), (6, 8)))
    touch_later(tmp_path / "in/00.nc")
    assert "--overwrite" in refused(*command)
    run("export", *command, "--overwrite")
    assert_dataset(opened(tmp_path / "out"), expected(tmp_path / "in"))


def test_a_store_is_replaced_only_when_asked_and_then_wholly(archive, tmp_path):
    folder, out = archive[0], tmp_path / "out"
    run("export", folder, out, *SMALL, "--zarr-format", "2")
    before = contents(out)
    assert "--overwrite" in refused(folder, out)
    assert contents(out) == before
    run("export", folder, out, "--overwrite", "--var", "v")
    run("export", folder, tmp_path / "fresh", "--var", "v")
    assert contents(out) == contents(tmp_path / "fresh")
    assert not (out / "mask").exists()


def test_overwrite_spares_other_folders_and_the_sources(archive, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("mine")
    assert "not a Zarr store" in refused(archive[0], tmp_path / "notes", "--overwrite")
    assert "not a folder" in refused(archive[0], tmp_path / "notes/thesis.txt", "--overwrite")
    assert contents(tmp_path / "notes") == {"thesis.txt": b"mine"}

    run("export", archive[0], tmp_path / "20030101.zarr", "--var", "mask", "--zarr-format", "2")
    shutil.copytree(archive[0], tmp_path / "20030101.zarr/files")
    (tmp_path / "link").symlink_to(tmp_path / "20030101.zarr")
    before = contents(tmp_path / "20030101.zarr")
    run("index", tmp_path / "{time:%Y%m%d}.zarr", "-o", tmp_path / "index.parq")
    for source in ("20030101.zarr/files", "{time:%Y%m%d}.zarr", "index.parq"):
        assert "source" in refused(tmp_path / source, tmp_path / "link", "--overwrite")
    assert contents(tmp_path / "20030101.zarr") == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--chunks", "depth=3"), "lat, lon, time"),
        (("--chunks", "lat=4", "--shards", "lat=6"), "multiple"),
        (("--shards", "lat=5", "--zarr-format", "2"), "version 3"),
        (("--codec", "rar"), "zstd"),
        (("--level", "10"), "9"),
        (("--part", "3/2"), "I/N"),
        (("--part", "0/2", "--overwrite"), "--overwrite"),
        (("--bbox", "0,0,1,1"), "latitudes 40 to 44"),
        (("--reduce", "op=mode"), "mean"),
    ],
    ids=str,
)
def test_bad_options_are_explained_before_anything_is_written(archive, tmp_path, options, words):
    assert words in refused(archive[0], tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_a_chunk_too_large_for_the_memory_is_refused(tmp_path):
    with netcdf(tmp_path / "a.nc", range(100), (500, 500)) as file:
        file.createVariable("v", "f8", ("time", "lat", "lon"), zlib=True, chunksizes=(1, 500, 500))
    assert "--memory" in refused(tmp_path / "a.nc", tmp_path / "out", "--chunks", "time=-1", "--memory", "128MiB")


@pytest.mark.skipif(WEED is None, reason="needs SeaweedFS")
def test_export_to_s3_in_parts_and_over_an_old_store(archive):
    folder, want = archive
    with seaweedfs() as s3:
        env, url = aws_environment(s3.url, keys=True), f"s3://{BUCKET}/a b/out.zarr"
        s3.store().put("a b/out.zarr2", b"a neighbour")
        run("export", folder, url, "--zarr-format", "2", env=env)
        assert "--overwrite" in run("export", folder, url, env=env, check=False).stderr
        run("export", folder, url, *SMALL, "--overwrite", env=env)
        for part in ("0/2", "1/2"):
            run("export", folder, f"s3://{BUCKET}/parts", *SMALL, "--part", part, env=env)
        store = zarr.storage.ObjectStore(s3.store(), read_only=True)
        for path in ("a b/out.zarr", "parts"):
            assert_dataset(opened(zarr.storage.StorePath(store, path)), want)
        keys = [entry["path"] for entry in s3.store().list().collect()]
        assert "a b/out.zarr2" in keys
        assert not [key for key in keys if "/." in key]


def test_an_option_may_stand_between_the_sources_and_the_output(regular_archive, tmp_path):
    run("export", regular_archive, "--var", "v", tmp_path / "out.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out.zarr")["v"], field(range(12), (6, 8)))
    assert "then the output" in run("export", regular_archive, check=False).stderr
