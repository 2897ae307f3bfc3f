"""Tiles in memory and on disk, and `warm`. A cache may change the speed of an answer and nothing else."""

import resource
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from support.archives import DIMS, at, cut, flip, periods, touch_later, write_period
from support.client import Table, ask, failure, read, series
from support.days import metric
from support.references import array_metadata, write_json
from support.server import BINARY, fetch, run, serve, wait_for

STEPS, GRID = 40, (32, 48)
# Noise does not compress, so the tiles have a known size.
WANT = np.random.default_rng(0).integers(0, 2**15, (5 * STEPS, *GRID), "i2")
CELLS = [(y, x) for y in range(1, 32, 16) for x in range(2, 48, 16)]


@dataclass
class Site:
    """An archive and its cache folder."""

    files: Path
    cache: Path

    def write(self, number, sign=1):
        steps = range(STEPS * number, STEPS * (number + 1))
        write_period(self.files / f"{number:02}.nc", steps, sign * WANT[steps], chunksizes=(STEPS, 16, 16))
        touch_later(self.files / f"{number:02}.nc")

    def serve(self, *flags):
        return serve(f"d={self.files}", "--cache-dir", self.cache, *flags)

    def warm(self, *flags):
        return run("warm", self.files, "--cache-dir", self.cache, *flags)

    def entries(self, area="tiles"):
        return sorted(path for path in (self.cache / area).rglob("*.zgc") if not path.name.startswith("."))

    def fill(self):
        """Leaves a tile of every column of chunks on disk."""
        with self.serve() as server:
            assert_right(server)
            drain(server)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "files", tmp_path / "cache")
    for number in range(4):
        site.write(number)
    return site


def drain(server):
    """Stops a server once it has written its tiles."""
    server.process.terminate()
    assert server.process.wait() == 0


def assert_right(server, want=WANT[: 4 * STEPS], cells=CELLS, **period):
    """Checks some series, and returns the caches that gave them."""
    tables = [series(server.dataset(), **at(*cell), **period) for cell in cells]
    np.testing.assert_array_equal([table.values() for table in tables], [want[:, y, x] for y, x in cells])
    return {table.cache for table in tables}


def test_one_pass_feeds_the_neighbours_and_the_zarr_views(site):
    with site.serve() as server:
        assert assert_right(server, cells=[(3, 3)]) == {"source"}
        wait_for(site.entries, "the tile")
        assert assert_right(server, cells=[(3, 3), (4, 5)]) <= {"tile-memory", "tile-disk"}
        assert assert_right(server, cells=[(3, 3)]) == {"tile-memory"}
        chunk = fetch(server.dataset() + "/rechunk/time=-1,lat=2,lon=2/zarr/v/c/0/1/1")
        assert chunk.headers["Zarrgate-Cache"].startswith("tile-")
        assert assert_right(server, cells=[(20, 40)]) == {"source"}


def test_tiles_outlive_the_server_in_a_private_folder(site):
    site.fill()
    assert stat.S_IMODE(site.cache.stat().st_mode) == 0o700
    with site.serve() as server:
        assert assert_right(server) == {"tile-disk"}
        np.testing.assert_array_equal(read(server.dataset(), view="rechunk/timeseries/zarr"), WANT[: 4 * STEPS])


def flip_throughout(path):
    for offset in range(0, path.stat().st_size, 97):
        flip(path, offset)


def swap_for_a_neighbour(path):
    path.write_bytes(max(path.parent.iterdir()).read_bytes())


@pytest.mark.parametrize("damage", [flip_throughout, lambda path: cut(path, 0.01), swap_for_a_neighbour])
def test_a_damaged_tile_is_rebuilt(site, damage):
    site.fill()
    good = {path: path.read_bytes() for path in site.entries()}
    for path in good:
        damage(path)
    with site.serve() as server:
        assert "source" in assert_right(server)
        wait_for(lambda: all(path.exists() and path.read_bytes() == good[path] for path in good), "the new tiles")


@pytest.mark.parametrize("damage", [flip_throughout, lambda path: cut(path, 0), Path.unlink])
def test_damage_to_the_whole_cache_folder_costs_only_speed(site, damage):
    site.fill()
    for path in [path for path in site.cache.rglob("*") if path.is_file()]:
        damage(path)
    with site.serve() as server:
        assert_right(server)


@pytest.mark.parametrize("damage", [flip_throughout, cut, Path.unlink])
def test_damaged_references_in_the_kept_index_are_scanned_again(site, damage):
    with site.serve():
        [block] = site.cache.rglob("block-*.parq")
    damage(block)
    with site.serve() as server:
        reply = ask(server.dataset(), **at(0, 0))
        assert reply.status == 200 or failure(reply)
    with site.serve() as server:
        assert_right(server)


@pytest.mark.parametrize("table", ["files", "parts", "sources", "computed", "manifest"])
def test_a_kept_index_that_lost_a_table_is_made_again(site, table):
    with site.serve():
        [path] = site.cache.rglob(f"{table}-*")
    path.unlink()
    site.write(4)
    with site.serve() as server:
        assert_right(server, WANT)


def test_the_size_limit_holds_and_only_our_files_are_deleted(site):
    site.fill()
    strangers = [site.cache / "notes.txt", site.entries()[0].with_name("notes.txt")]
    for path in strangers:
        path.write_text("mine")
    with site.serve("--cache-size", "200KiB") as server:
        assert_right(server)
        drain(server)
    assert 0 < sum(path.stat().st_size for path in site.entries()) <= 200 * 1024
    assert all(path.read_text() == "mine" for path in strangers)


def test_a_cache_folder_that_cannot_be_made_costs_only_speed(site):
    site.cache.write_text("a file is in the way")
    with site.serve() as server:
        assert_right(server)
        assert_right(server)


def test_a_full_disk_costs_only_speed(site):
    with site.serve() as server:
        # Writes past this size fail, as they do on a full disk.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8192, 8192))
        assert_right(server)
        wait_for(lambda: "cannot write to the cache" in server.log() or server.process.poll(), "the warning")
        assert_right(server)
    assert not site.entries()


def test_several_servers_share_one_folder(site):
    def use(_):
        with site.serve("--cache-size", "300KiB") as server:
            return [assert_right(server) for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(use, range(3)))) == 3
    assert sum(path.stat().st_size for path in site.entries()) <= 300 * 1024


@pytest.mark.parametrize("fill", [Site.fill, Site.warm])
def test_an_append_reuses_the_old_tiles(site, fill):
    fill(site)
    site.write(4)
    with site.serve() as server:
        assert assert_right(server, end="2003-06-09") == {"tile-disk"}
        assert_right(server, WANT)


@pytest.mark.parametrize("fill", [Site.fill, Site.warm])
@pytest.mark.parametrize("running", [False, True])
def test_a_changed_source_never_gives_its_old_values(site, fill, running):
    fill(site)
    changed = np.concatenate([WANT[:STEPS], -WANT[STEPS : 2 * STEPS], WANT[2 * STEPS : 4 * STEPS]])
    if not running:
        site.write(1, sign=-1)
    with site.serve() as server:
        if running:
            assert_right(server)
            old = fetch(server.dataset()).json()["version"]
            site.write(1, sign=-1)
            server.process.send_signal(signal.SIGHUP)
            wait_for(lambda: fetch(server.dataset()).json().get("version", old) != old, "the reload")
        assert_right(server, changed)


def test_a_cached_pixel_follows_its_file_without_a_reload(site):
    with site.serve() as server:
        assert_right(server)
        old = fetch(server.dataset()).json()["version"]
        site.write(1, sign=-1)
        wait_for(lambda: fetch(server.dataset()).json().get("version") != old, "the recheck")
        reply = ask(server.dataset(), **at(*CELLS[0]))
        if reply.status == 200:
            np.testing.assert_array_equal(
                Table.of(reply).values()[STEPS : 2 * STEPS], -WANT[STEPS : 2 * STEPS, *CELLS[0]]
            )
        else:
            assert "has changed" in failure(reply)


def test_warm_says_up_front_that_the_tiles_will_not_fit(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2**16, (2048, 64, 64), "<u2")
    noise.tofile(tmp_path / "noise")
    count = 2 * shutil.disk_usage(tmp_path).free // noise.nbytes
    references = {f"v/0.{row}.0": [str(tmp_path / "noise"), 0, noise.nbytes] for row in range(count)}
    metadata = array_metadata("v", (2048, 64 * count, 64), noise.shape, "<u2", DIMS)
    index = write_json(tmp_path / "d.json", metadata | references)
    result = run("warm", index, "--allow", tmp_path, "--cache-dir", tmp_path / "cache", check=False)
    assert result.returncode == 1 and "the tiles will not fit" in result.stderr
    assert not Site(index, tmp_path / "cache").entries("warm")


def test_warmed_tiles_stand_outside_the_limit_until_they_are_dropped(site):
    site.warm("--cache-size", "1KiB")
    assert sum(path.stat().st_size for path in site.entries("warm")) <= sum(map(size_of, site.files.iterdir()))
    with site.serve("--cache-size", "1KiB", "--max-decode", "1KiB") as server:
        assert assert_right(server) == {"tile-disk"}
    site.warm("--drop")
    assert not site.entries("warm")


def size_of(path):
    return path.stat().st_size


def test_warm_takes_a_box(site):
    site.warm("--bbox", "10,40,12,42")
    with site.serve() as server:
        assert assert_right(server, cells=[(4, 4)]) == {"tile-disk"}
        assert assert_right(server, cells=[(31, 47)]) == {"source"}


def test_warm_resumes_and_clears_the_tiles_of_changed_files(site):
    site.warm()
    lost, *kept = site.entries("warm")
    lost.unlink()
    inodes = [path.stat().st_ino for path in kept]
    site.warm()
    assert lost.exists() and inodes == [path.stat().st_ino for path in kept]
    site.write(1, sign=-1)
    site.warm()
    assert len(site.entries("warm")) == 1 + len(kept) and not lost.exists()


def test_warm_survives_a_kill(site):
    with subprocess.Popen(
        [BINARY, "warm", site.files, "--cache-dir", site.cache], stderr=subprocess.DEVNULL
    ) as process:
        wait_for(lambda: site.entries("warm"), "the first tile")
        process.kill()
    site.warm()
    with site.serve() as server:
        assert assert_right(server) == {"tile-disk"}


def test_the_server_can_warm_in_the_background(site):
    with site.serve("--warm") as server:
        wait_for(lambda: "d is warm" in server.log(), "the tiles")
        assert all(cache.startswith("tile-") for cache in assert_right(server))


def test_whole_frames_larger_than_memory_are_warmed_and_served(tmp_path):
    want = (np.arange(60, dtype="i4")[:, None, None] + 64 * np.arange(400 * 400).reshape(400, 400)).astype("i4")
    for path, steps in periods(tmp_path / "files", [20, 20, 20]):
        write_period(path, steps, want[steps], chunksizes=(1, 400, 400), complevel=1)
    site, cells = Site(tmp_path / "files", tmp_path / "cache"), [(0, 0), (77, 301), (99, 399)]
    with site.serve("--memory", "32MiB") as server:
        assert_right(server, want, cells)
    site.warm("--memory", "32MiB")
    with site.serve("--memory", "32MiB") as server:
        assert assert_right(server, want, cells) == {"tile-disk"}


def decoded_bytes(server):
    return metric(server, "zarrgate_decoded_bytes_total")


def test_many_points_decode_each_source_chunk_once(site):
    cells = np.random.default_rng(1).integers(0, GRID, (300, 2))
    body = "lat,lon\n" + "".join("{lat},{lon}\n".format(**at(*cell)) for cell in cells)
    with site.serve() as server:
        got = series(server.dataset(), body=body.encode()).by_point()
        np.testing.assert_array_equal(list(got.values()), [WANT[: 4 * STEPS, y, x] for y, x in cells])
        assert 1 <= decoded_bytes(server) / WANT[: 4 * STEPS].nbytes < 1.05


def test_concurrent_misses_of_rechunked_views_share_one_load(site):
    with site.serve() as server, ThreadPoolExecutor(16) as pool:
        urls = [f"{server.dataset()}/rechunk/time=1/zarr/v/c/{step}/0/0" for step in range(16)]
        assert {reply.status for reply in pool.map(fetch, urls)} == {200}
        assert 1 <= decoded_bytes(server) / WANT[:STEPS, :16, :16].nbytes < 1.5


def test_concurrent_misses_of_series_share_one_load(site):
    with site.serve() as server, ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda cell: assert_right(server, cells=[divmod(cell, 4)]), range(16)))
        assert 1 <= decoded_bytes(server) / WANT[: 4 * STEPS, :16, :16].nbytes < 1.5
