"""NetCDF-4 from `zarrgate export` and from /subset, read back by netCDF-C and h5netcdf."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from support.archives import cut, field, netcdf, periods, put, touch_later, write_regular
from support.client import failure, refusal
from support.oracle import assert_dataset, expected
from support.server import fetch, run, serve

ATTRS = {
    "units": "K",
    "scale_factor": np.float32(0.5),
    "add_offset": np.float32(1),
    "missing_value": np.int16(-2),
    "valid_range": np.array([0, 30000], "i2"),
    "long_name": "Größe",
    "empty": "",
    "numbers": np.array([1.5, 2]),
    "large": np.int64(1 << 40),
    "small": np.int32(3),
    "words": ["a", "bc"],
    "history": "x" * 70_000,
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Steps of 10 days in the 360-day calendar, with every kind of variable and dimension."""
    folder = tmp_path_factory.mktemp("archive")
    for path, steps in periods(folder, [5, 2, 6]):
        with netcdf(path, np.array(steps) * 10 + 9, (7, 9), calendar="360_day") as file:
            file.setncatts({"title": "Ünï", "levels": np.array([1, 2], "i4"), "words": ["a", "bc"]})
            values = field(steps, (7, 9), "i2") % 97 - 2
            put(file, "v", values, attrs=ATTRS, fill_value=-1, zlib=True, chunksizes=(2, 4, 4))
            put(file, "repacked", values, attrs={"add_offset": float(len(steps))}, fill_value=-1)
            put(file, "time_bnds", np.array(steps)[:, None] * 10 + [0, 10], ("time", "nv"))
            file["time"].bounds = "time_bnds"
            put(file, "label", np.array([f"é{step}" for step in steps], object), ("time",))
            put(file, "code", np.array([[b"a", b"b"]] * 7), ("lat", "nv"))
            put(file, "crs", np.int32(7), ())
            put(file.createGroup("inner"), "w", field(steps, (3,)), ("time", "own"))
    return folder, expected(folder)


@pytest.mark.parametrize(
    "options", [(), ("--chunks", "time=-1,lat=2,lon=2", "--level", "6", "--shuffle", "none"), ("--codec", "none")]
)
def test_the_file_equals_the_sources(archive, tmp_path, options):
    (folder, want), out = archive, tmp_path / "out.nc"
    (tmp_path / "out.ncAb12Cd.zarrgate-partial").write_text("left by a crash")
    run("export", folder, out, *options)
    for engine in ("netcdf4", "h5netcdf"):
        assert_dataset(expected(out, engine=engine), want)
    with netCDF4.Dataset(out, "a") as file:
        assert (file.title, file.words, list(file.levels)) == ("Ünï", ["a", "bc"], [1, 2])
        assert set(file.dimensions) == {"time", "lat", "lon", "nv"}
        assert file["v"].dtype == "i2"
        assert file["v"].filters()["zlib"] == ("--codec" not in options)
        for name, value in ATTRS.items():
            np.testing.assert_array_equal(file["v"].getncattr(name), value, name, strict=True)
        np.testing.assert_array_equal(file["inner/w"][:], field(range(13), (3,)))
        file["v"][0] = 2
    assert [path.name for path in tmp_path.iterdir()] == ["out.nc"]


def test_types_that_netcdf_lacks_are_widened(tmp_path):
    want = xr.Dataset({"half": ("x", np.array([0.1, np.nan], "f2")), "flag": ("x", [True, False])})
    want.to_zarr(tmp_path / "2020.zarr", zarr_format=2)
    run("export", tmp_path / "{time:%Y}.zarr", tmp_path / "out.nc")
    got = xr.load_dataset(tmp_path / "out.nc").squeeze(drop=True)
    xr.testing.assert_equal(got, want)
    assert (got.half.dtype, got.flag.dtype) == ("f4", bool)


def test_a_pattern_writes_a_file_for_each_period_in_parts(archive, tmp_path):
    folder, want = archive
    pattern = tmp_path / "out/{time:%Y}/v_{time:%m}.nc"
    run("export", folder, pattern, "--part", "0/2")
    first = (tmp_path / "out/2003/v_01.nc").stat().st_ino
    run("export", folder, pattern)
    assert (tmp_path / "out/2003/v_01.nc").stat().st_ino == first
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == [f"v_0{n}.nc" for n in range(1, 6)]
    assert_dataset(expected(tmp_path / "out/2003/v_02.nc"), want.sel(time="2003-02"))
    assert_dataset(expected(tmp_path / "out/2003"), want)
    assert "--overwrite" in run("export", folder, pattern, check=False).stderr
    run("export", folder, pattern, "--overwrite", "--var", "v")
    assert "repacked" not in expected(tmp_path / "out/2003")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("{time:%d}.nc", (), "two periods"),
        ("{time:%q}.nc", (), "%Y"),
        ("{time:%Y.nc", (), "{time:FORMAT}"),
        ("{time:%Y}.zarr", (), ".nc"),
        ("{time:%Y}.nc", ("--reduce", "op=max"), "--reduce"),
        ("a.nc", ("--codec", "zstd"), "zlib"),
        ("a.nc", ("--part", "0/2"), "pattern"),
    ],
)
def test_what_netcdf_output_cannot_do_is_explained(archive, tmp_path, name, options, words):
    assert words in run("export", archive[0], tmp_path / name, *options, check=False).stderr
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_when_asked_and_never_a_source(tmp_path):
    write_regular(tmp_path / "in")
    source, out = tmp_path / "in/01.nc", tmp_path / "out.nc"
    out.write_text("mine")
    before = source.read_bytes()
    assert "--overwrite" in run("export", source, out, check=False).stderr
    assert "source" in run("export", source.parent, source, "--overwrite", check=False).stderr
    assert (out.read_text(), source.read_bytes()) == ("mine", before)
    run("export", source, out, "--overwrite")
    assert_dataset(expected(out), expected(source))


def download(url, query, path):
    reply = fetch(f"{url}/subset?{query}")
    assert reply.status == 200, reply.text
    assert reply.headers["Content-Type"] == "application/x-netcdf"
    assert reply.headers["Content-Disposition"] == 'attachment; filename="d.nc"'
    path.write_bytes(reply.body)
    return expected(path)


def test_subset_clips_like_export(archive, tmp_path):
    folder, want = archive
    with serve(f"d={folder}") as server:
        got = download(server.dataset(), "var=v&bbox=10.4,41,12,42.6&start=2003-02&end=2003-03-20", tmp_path / "a.nc")
        assert set(got.variables) == {"v", "time", "time_bnds", "lat", "lon"}
        clipped = want.sel(lon=slice(10.4, 12), lat=slice(41, 42.6), time=slice("2003-02", "2003-03-20"))
        assert_dataset(got, clipped[["v", "time_bnds"]])
        assert_dataset(download(server.dataset(), "", tmp_path / "b.nc"), want)
        got = download(server.dataset(), "Var=v&lat=41&ISEL.lon=2", tmp_path / "point.nc")
        assert_dataset(got, want[["v"]].isel(lat=[2], lon=[2]))
        assert_dataset(download(server.dataset(), "var=v&bbox=11,41,11,41", tmp_path / "box.nc"), got)
        got = download(server.dataset(), "var=v,label&months=1,4", tmp_path / "c.nc")
        assert_dataset(got, want[["v", "label"]].isel(time=want.time.dt.month.isin([1, 4])))
        for query, words in [
            ("var=x", "repacked"),
            ("box=1", "bbox"),
            ("bbox=0,0,1,1", "40 to 43"),
            ("start=2050", "2003"),
        ]:
            assert words in refusal(fetch(f"{server.dataset()}/subset?{query}"))


def test_subset_refuses_too_much_and_never_sends_half_a_file(tmp_path):
    write_regular(tmp_path / "in", files=8, grid=(16, 16))
    with netcdf(tmp_path / "huge.nc", range(1000), (1000, 1000)) as file:
        file.createVariable("v", "f8", ("time", "lat", "lon"), zlib=True, chunksizes=(1, 10, 1000))
    with serve(f"d={tmp_path}/in", f"huge={tmp_path}/huge.nc", "--max-decode", "10KiB") as server:
        assert "--max-decode" in refusal(fetch(f"{server.dataset()}/subset"))
        assert "zarrgate export" in refusal(fetch(f"{server.dataset('huge')}/subset"))
        cut(tmp_path / "in/01.nc")
        touch_later(tmp_path / "in/01.nc")
        assert "01.nc" in failure(fetch(f"{server.dataset()}/subset?end=2003-01-06"))
