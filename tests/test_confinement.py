"""An index is data, so it reads only what the operator's command allows."""

import os
import shlex
import shutil

import h5py
import numpy as np
import pytest

from support.archives import at, write_regular
from support.client import ask, failure, read, series
from support.references import array_metadata, stock, write_blob, write_json
from support.server import fetch, run, serve, wait_for


def index_of(folder, target, offset=0, size=8):
    folder.mkdir(exist_ok=True)
    return write_json(folder / "d.json", array_metadata("v", [size], [size], "|u1") | {"v/0": [target, offset, size]})


def refused(index, *flags):
    """The error for the index's only chunk, which must be the same in every view."""
    with serve(index, *flags, ready=False) as server:
        server.wait_until_settled()
        assert failure(fetch(server.dataset() + "/rechunk/v_0=2/zarr/v/c/0"))
        return failure(fetch(server.dataset() + "/zarr2/v/0"))


@pytest.mark.parametrize("spelling", ["{root}/{file}", "file://{root}/{file}", "../{file}", "{root}/home/../{file}"])
def test_a_netcdf_file_outside_the_folder_is_refused(tmp_path, spelling):
    write_regular(tmp_path / "home-private", files=1)
    message = refused(index_of(tmp_path / "home", spelling.format(root=tmp_path, file="home-private/00.nc")))
    assert "--allow" in message and str(tmp_path) not in message


@pytest.mark.parametrize("name", ["notes.txt", "named_like_data.nc", "0.0"])
def test_other_files_inside_the_folder_are_refused(tmp_path, name):
    write_blob(tmp_path / name)
    assert "--allow" in refused(index_of(tmp_path, name))


def test_a_chunk_of_a_zarr_array_inside_the_folder_is_read(tmp_path):
    write_blob(tmp_path / "store/a/0.0")
    (tmp_path / "store/a/.zarray").write_text("{}")
    with serve(index_of(tmp_path, "store/a/0.0", offset=4, size=4)) as server:
        assert list(read(server.dataset())) == [1, 0, 0, 0]


@pytest.mark.parametrize(("link", "target"), [("link", "link/00.nc"), ("00.nc", "00.nc")])
def test_a_symlink_does_not_lead_out(tmp_path, link, target):
    write_regular(tmp_path / "outside", files=1)
    index = index_of(tmp_path / "home", target)
    (tmp_path / "home" / link).symlink_to(tmp_path / "outside" / ("" if link == "link" else link))
    assert "--allow" in refused(index)


def test_allow_covers_whole_folder_names_only(tmp_path):
    (tmp_path / "data").mkdir()
    index = index_of(tmp_path / "home", str(write_blob(tmp_path / "data-private/blob")))
    assert "--allow" in refused(index, "--allow", tmp_path / "data")


def test_a_named_pipe_is_an_error_and_no_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert refused(index_of(tmp_path, "pipe"), "--allow", tmp_path)


def test_a_url_is_not_requested_unless_it_is_allowed(tmp_path):
    write_regular(tmp_path / "files", files=1)
    with serve(f"d={tmp_path}/files") as other:
        assert "--allow" in refused(index_of(tmp_path, other.dataset() + "/zarr2/v/0.0.0"))


@pytest.mark.parametrize("kind", ["stock", "ours"])
def test_cached_data_obeys_the_rule_too(tmp_path, kind):
    want = write_regular(tmp_path / "files")
    (tmp_path / "home").mkdir()
    index = tmp_path / "home" / ("d.json" if kind == "stock" else "d.parq")
    write_json(index, stock(tmp_path / "files")) if kind == "stock" else run("index", tmp_path / "files", "-o", index)
    arguments = [index, "--cache-dir", tmp_path / "cache"]
    run("warm", *arguments, "--allow", tmp_path / "files")
    with serve(*arguments, "--allow", tmp_path / "files") as server:
        np.testing.assert_array_equal(series(server.dataset(), **at(1, 1)).values(), want[:, 1, 1])
    with serve(*arguments, ready=False) as server:
        server.wait_until_settled()
        assert failure(ask(server.dataset(), **at(1, 1)))
        assert failure(fetch(server.dataset() + "/rechunk/timeseries/zarr2/v/0.0.0"))


@pytest.mark.parametrize("flag", ["--allow", "--remap"])
def test_start_up_prints_a_corrected_command_that_works(tmp_path, flag):
    want = write_regular(tmp_path / "my files")
    (tmp_path / "home").mkdir()
    index = write_json(tmp_path / "home/d.json", stock(tmp_path / "my files"))
    if flag == "--remap":
        shutil.move(tmp_path / "my files", tmp_path / "home")
    with serve(index, ready=False) as server:
        lines = wait_for(lambda: [line for line in server.log().splitlines() if " serve " in line], "the command")
    words = shlex.split(lines[0][lines[0].index(" serve ") :].strip("` "))
    assert flag in words
    with serve(*words[1:]) as server:
        np.testing.assert_array_equal(read(server.dataset()), want)


def test_hdf5_links_to_other_files_are_never_followed(tmp_path):
    blob = write_blob(tmp_path / "blob")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["data"] = np.arange(4)
    with h5py.File(tmp_path / "d.nc", "w") as file:
        file["own"] = np.arange(4)
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "data")
        file.create_dataset("external", (4,), "<i4", external=[(str(blob), 0, 16)])
        layout = h5py.VirtualLayout((4,), "i8")
        layout[:] = h5py.VirtualSource(str(tmp_path / "other.h5"), "data", (4,))
        file.create_virtual_dataset("virtual", layout)
    with serve(tmp_path / "d.nc") as server:
        about = fetch(server.dataset()).json()
        assert set(about["variables"]) == {"own"}
        assert {"external", "virtual"} <= set(about["omitted"])
        assert list(read(server.dataset(), "own")) == [0, 1, 2, 3]
