"""SIGHUP and --watch: what they take up, and what they leave as it was."""

import signal
import socket

import numpy as np
import pytest
import xarray as xr

from support.days import POINT, STEPS, served_point, stored, stored_point, write_day
from support.server import fetch, serve, wait_for


@pytest.fixture
def folder(tmp_path):
    for day in (1, 2):
        write_day(tmp_path / "days", day)
    return tmp_path / "days"


def steps(server, id="d"):
    reply = fetch(server.dataset(id))
    return reply.json()["time"]["steps"] if reply.status == 200 else None


def wait_for_days(server, days, id="d"):
    wait_for(lambda: steps(server, id) == days * STEPS, f"{days} days in {id}")


def test_sighup_takes_up_any_change(folder):
    with serve(f"d={folder}") as server:
        pinned = fetch(server.dataset()).json()["version"]
        assert served_point(server) == stored_point(folder)
        write_day(folder, 0, scale=0.25)
        write_day(folder, 2, seed=1)
        server.process.send_signal(signal.SIGHUP)
        wait_for_days(server, 3)
        assert served_point(server) == stored_point(folder)
        assert fetch(f"{server.dataset()}@{pinned}/zarr/zarr.json").status == 410


def test_sighup_with_no_change_keeps_the_version(folder, tmp_path):
    write_day(tmp_path / "other", 0)
    with serve(f"d={folder}", f"other={tmp_path / 'other'}") as server:
        version = fetch(server.dataset()).json()["version"]
        for day in (1, 2):
            write_day(tmp_path / "other", day)
            server.process.send_signal(signal.SIGHUP)
            wait_for_days(server, day + 1, "other")
        assert fetch(server.dataset()).json()["version"] == version


def test_sighup_rereads_the_datasets_in_the_file(folder, tmp_path):
    config = tmp_path / "zarrgate.toml"
    config.write_text(f"[datasets.old]\nsources = ['{folder}']")
    with serve("--config", config) as server:
        config.write_text("[datasets.new]\nsauces = []")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "sauces" in server.log(), "the complaint")
        assert served_point(server, "old") == stored_point(folder)

        config.write_text(f"[datasets.new]\nsources = ['{folder}']")
        server.process.send_signal(signal.SIGHUP)
        wait_for_days(server, 2, "new")
        assert [dataset["id"] for dataset in fetch(f"{server.url}/datasets").json()["datasets"]] == ["new"]


def test_the_server_stays_ready_while_a_new_dataset_loads(folder, tmp_path):
    config = tmp_path / "zarrgate.toml"
    config.write_text(f"[datasets.d]\nsources = ['{folder}']")
    with socket.create_server(("127.0.0.1", 0)) as silent, serve("--config", config) as server:
        slow = f"http://127.0.0.1:{silent.getsockname()[1]}/slow.nc"
        config.write_text(f"{config.read_text()}\n[datasets.slow]\nsources = ['{slow}']")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: fetch(server.dataset("slow")).status == 503, "the new dataset to be listed")
        assert served_point(server) == stored_point(folder)
        assert fetch(f"{server.url}/readyz").status == 200


def test_a_failed_reload_keeps_the_old_dataset(folder):
    with serve(f"d={folder}") as server:
        expected = stored_point(folder)
        (folder / "day003.nc").write_bytes((folder / "day002.nc").read_bytes()[:500])
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "day003.nc" in server.log(), "the complaint")
        assert served_point(server) == expected
        assert fetch(f"{server.url}/readyz").status == 200


def test_a_broken_dataset_leaves_the_others_up_and_can_be_mended(folder, tmp_path):
    broken = write_day(tmp_path / "broken", 0)
    broken.write_bytes(broken.read_bytes()[:500])
    with serve(f"d={folder}", f"broken={broken.parent}") as server:
        assert served_point(server) == stored_point(folder)
        for path in [POINT, "zarr/zarr.json", "zarr2/v/0.0.0"]:
            reply = fetch(f"{server.dataset('broken')}/{path}")
            assert reply.status == 503
            assert str(tmp_path) not in reply.text
        write_day(broken.parent, 0)
        server.process.send_signal(signal.SIGHUP)
        wait_for_days(server, 1, "broken")


@pytest.mark.parametrize("view", ["zarr", "zarr2", "rechunk/time=5/zarr"])
def test_watch_appends_without_shifting_an_open_session(folder, view):
    with serve(f"d={folder}", "--watch=50ms") as server:
        before = stored(folder)
        session = xr.open_zarr(f"{server.dataset()}/{view}", chunks=None)
        write_day(folder, 3)
        wait_for_days(server, 3)
        np.testing.assert_array_equal(xr.open_zarr(f"{server.dataset()}/{view}", chunks=None)["v"], stored(folder))
        np.testing.assert_array_equal(session["v"], before)


@pytest.mark.parametrize("shape", ["time=-1", "timeseries"])
def test_a_session_whose_chunks_span_all_time_fails_loudly_after_an_append(folder, shape):
    with serve(f"d={folder}", "--watch=50ms") as server:
        view = f"{server.dataset()}/rechunk/{shape}/zarr"
        session = xr.open_zarr(view, chunks=None)
        write_day(folder, 3)
        wait_for_days(server, 3)
        with pytest.raises(ValueError, match=r"chunk|reshape"):
            session["v"].load()
        np.testing.assert_array_equal(xr.open_zarr(view, chunks=None)["v"], stored(folder))


@pytest.mark.parametrize(
    "change",
    [{"day": 0}, {"day": 3, "dtype": "i4"}, {"day": 3, "scale": 0.25}, {"day": 3, "chunks": (2, 3, 4)}],
    ids=["earlier", "type", "packing", "chunks"],
)
def test_watch_leaves_other_changes_to_sighup(folder, change):
    with serve(f"d={folder}", "--watch=50ms") as server:
        expected, logged = stored_point(folder), len(server.log())
        write_day(folder, **change)
        wait_for(lambda: "SIGHUP" in server.log()[logged:], "the advice to reload")
        assert served_point(server) == expected
        server.process.send_signal(signal.SIGHUP)
        wait_for_days(server, 3)
        assert served_point(server) == stored_point(folder)


def test_watch_waits_for_a_file_that_is_still_being_copied(folder, tmp_path):
    whole = write_day(tmp_path / "incoming", 3).read_bytes()
    with serve(f"d={folder}", "--watch=50ms") as server:
        (folder / "day003.nc").write_bytes(whole[:-50])
        wait_for(lambda: "day003.nc" in server.log(), "the complaint")
        assert steps(server) == 2 * STEPS
        (folder / "day003.nc").write_bytes(whole)
        wait_for_days(server, 3)
        assert served_point(server) == stored_point(folder)


def test_a_watching_server_never_calls_a_chunk_that_may_yet_come_missing(folder):
    with serve(f"d={folder}", "--watch=1h") as server:
        for key in [f"zarr/v/c/{2 * STEPS}/0/0", f"zarr2/v/{2 * STEPS}.0.0", "rechunk/time=4/zarr/v/c/2/0/0"]:
            assert fetch(f"{server.dataset()}/{key}").status == 503
        assert fetch(f"{server.dataset()}/zarr/other/c/0/0/0").status == 404


def test_the_list_of_datasets_keeps_its_tag_until_a_reload_changes_it(folder):
    with serve(f"d={folder}") as server:
        known = {"If-None-Match": fetch(f"{server.url}/datasets").headers["ETag"]}
        assert fetch(f"{server.url}/datasets", known).status == 304
        write_day(folder, 3)
        server.process.send_signal(signal.SIGHUP)
        wait_for_days(server, 3)
        assert fetch(f"{server.url}/datasets", known).status == 200
