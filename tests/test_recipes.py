"""Runs the commands of docs/recipes.md, as they stand there, on small archives of each kind."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from support.remote_nginx import nginx
from support.remote_s3 import aws_environment, seaweedfs
from support.server import BINARY, ROOT

sys.path.append(str(ROOT / "benches"))
import archives


def archive(kind, folder, files, shape=(40, 64)):
    folder.mkdir()
    spec = replace(archives.KINDS[kind], out=folder, files=files, shape=shape)
    for number in range(files):
        spec.write(spec, number)
    return folder


def joined(folder, dim="time"):
    return xr.concat([xr.load_dataset(path) for path in sorted(folder.glob("*.nc"))], dim, data_vars="minimal")


def follow(title, folder, **variables):
    section = (ROOT / "docs/recipes.md").read_text().split(f"## {title}\n")[1]
    (folder / "bin").mkdir()
    (folder / "bin/zarrgate").symlink_to(BINARY)
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder), **variables}
    subprocess.run(["sh", "-ec", re.search(r"```sh\n(.*?)```", section, re.S)[1]], cwd=folder, env=env, check=True)


def assert_table(path, expected):
    table = pd.read_csv(path, parse_dates=["time"])
    np.testing.assert_array_equal(table.time, expected[expected.dims[0]].dt.round("s"))
    np.testing.assert_allclose(table[expected.name], expected, rtol=1e-6)


def test_a_sarah_pixel(tmp_path):
    files = archive("sarah-mixed", tmp_path / "sarah", 10)
    follow("A SARAH-3 pixel", tmp_path, SARAH=str(files))
    assert_table(tmp_path / "pixel.csv", joined(files).SIS.sel(lat=35.81, lon=7.21, method="nearest"))


def test_a_gridmet_box_mean(tmp_path):
    files = archive("gridmet", tmp_path / "gridmet", 2)
    with nginx(files) as url:
        follow("A gridMET box mean over HTTP", tmp_path, GRIDMET=url)
    box = joined(files, "day").burning_index_g.sel(lat=slice(49.2, 48.8), lon=slice(-124.5, -124))
    mean = box.weighted(np.cos(np.deg2rad(box.lat))).mean(["lat", "lon"])
    assert_table(tmp_path / "box.csv", mean.resample(day="MS").mean())


def test_wrf_on_s3(tmp_path):
    files = archive("wrf", tmp_path / "wrf", 3)
    with seaweedfs() as s3:
        follow("WRF on S3", tmp_path, WRF=s3.upload(files, "open/wrf"), **aws_environment(s3.url))
    wrf = joined(files)
    lat, lon, (want_lat, want_lon) = np.deg2rad(wrf.lat), np.deg2rad(wrf.lon), np.deg2rad([-34.6, -58.4])
    closeness = np.sin(lat) * np.sin(want_lat) + np.cos(lat) * np.cos(want_lat) * np.cos(lon - want_lon)
    assert_table(tmp_path / "t2.csv", wrf.T2.isel(closeness.argmax(...)))


def test_an_hrrr_percentile(tmp_path):
    stores = archive("hrrr", tmp_path / "hrrr", 12)
    follow("An HRRR percentile", tmp_path, HRRR=str(stores))
    gusts = np.stack([xr.open_zarr(store, consolidated=False).GUST for store in sorted(stores.iterdir())])
    expected = np.percentile(gusts.astype("f8"), 95, axis=0)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "gusts.nc").GUST, expected, rtol=1e-6)
