"""Seeded random sequences of reads and faults, against a model: every answer is right or an error.

The model knows each file's present values and its earlier ones. A server may give earlier values only if it was
started or reloaded before they changed, since cached data is rechecked by the minute.
Set ZARRGATE_FAULT_SEEDS to run more sequences.
"""

import contextlib
import http.client
import os
import random
import resource
import signal
import subprocess
import time

import numcodecs
import numpy as np
import pytest

from support.archives import at, cut, field, flip, touch_later, write_period
from support.client import Table, ask, failure
from support.server import BINARY, fetch, run, serve, wait_for

STEPS, GRID = 6, (8, 12)
SHAPES = [(6, 4, 4), (1, 8, 12), (4, 3, 5)]


class World:
    def __init__(self, root, seed):
        self.random = random.Random(seed)
        self.files, self.index, self.cache = root / "files", root / "d.parq", root / "cache"
        self.source = self.index if seed % 2 else self.files
        self.running = contextlib.ExitStack()
        self.server = None
        # For each file, the values that a reply may hold. The last are the present ones.
        self.credible = []
        self.writes = self.answers = 0
        self.broken_files = set()
        self.index_is_damaged = False
        # Whether nothing has happened since the last clean start that would excuse an error.
        self.sound = False
        for _ in range(3):
            self.append()
        self.repair()

    def write(self, number):
        self.writes += 1
        steps, path = range(STEPS * number, STEPS * (number + 1)), self.files / f"{number:02}.nc"
        values = field(steps, GRID, "i4") + 1_000_000 * self.writes
        write_period(path, steps, values, chunksizes=self.random.choice(SHAPES), zlib=self.random.random() < 0.7)
        touch_later(path)
        self.credible[number].append(values)
        self.broken_files.discard(number)

    def append(self):
        self.credible.append([])
        self.write(len(self.credible) - 1)

    def rewrite(self):
        self.sound = False
        self.write(self.random.randrange(len(self.credible)))

    def break_source(self):
        self.sound = False
        number = self.random.randrange(len(self.credible))
        path = self.files / f"{number:02}.nc"
        cut(path, self.random.random() * 0.9)
        touch_later(path)
        self.broken_files.add(number)

    def damage(self, folder):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        for path in self.random.sample(paths, min(len(paths), 3)):
            # The server may evict a file at any moment.
            with contextlib.suppress(FileNotFoundError, IndexError):
                offset = int(path.stat().st_size * self.random.random())
                self.random.choice([cut, os.unlink, lambda path, offset=offset: flip(path, offset)])(path)

    def damage_tiles(self):
        self.damage(self.cache / self.random.choice(["tiles", "warm"]))

    def damage_cache(self):
        self.sound = False
        self.damage(self.cache)

    def damage_index(self):
        self.sound, self.index_is_damaged = False, True
        self.damage(self.index / ".zarrgate")

    def fill_disk(self):
        with contextlib.suppress(AttributeError, ProcessLookupError):
            resource.prlimit(self.server.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))

    def update_index(self):
        """An update that is killed or runs out of disk leaves a whole index, old or new."""
        self.sound = self.sound and self.source != self.index
        command = [BINARY, "index", self.files, "-o", self.index, "--update", "--cache-dir", self.cache]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, restore_signals=False
        ) as process:
            if self.random.random() < 0.5:
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, [self.random.randrange(3000)] * 2)
            else:
                time.sleep(self.random.random() * 0.08)
                process.kill()
        if not self.index_is_damaged:
            run("inspect", self.index)

    def warm(self):
        run("warm", self.source, "--cache-dir", self.cache, check=self.sound)

    def reload(self):
        self.sound = False
        if self.server:
            self.server.process.send_signal(signal.SIGHUP)

    def restart(self):
        self.running.close()
        self.server, self.sound = None, False
        self.credible = [versions[-1:] for versions in self.credible]
        # A server whose only dataset is broken may end at once.
        with contextlib.suppress(RuntimeError, OSError, http.client.HTTPException):
            server = self.running.enter_context(serve(f"d={self.source}", "--cache-dir", self.cache, ready=False))
            server.wait_until_settled()
            if fetch(server.url + "/readyz").status == 200:
                self.server = server

    def repair(self):
        """What an operator would do. Afterwards everything must work."""
        for number in sorted(self.broken_files):
            self.write(number)
        run("index", self.files, "-o", self.index, *([] if self.index_is_damaged else ["--update"]))
        self.restart()
        self.sound, self.index_is_damaged = True, False
        assert self.server, "the repaired archive is not served"
        wait_for(lambda: fetch(self.server.dataset()).status == 200, "the dataset")
        assert self.read_series() == STEPS * len(self.credible)

    def accepts(self, reply):
        if reply.status != 200:
            assert not self.sound, reply.text
            assert failure(reply)
        self.answers += reply.status == 200
        return reply.status == 200

    def check(self, number, got, where):
        # Within one file a reply may mix versions only at chunk edges, so each cell is judged alone.
        assert np.any([got == values[where] for values in self.credible[number]], axis=0).all(), (number, got)

    def read_series(self):
        y, x = map(self.random.randrange, GRID)
        if self.server and self.accepts(reply := ask(self.server.dataset(), **at(y, x))):
            table = Table.of(reply)
            assert table.times == [f"{np.datetime64('2003-01-01') + day}T00:00:00" for day in range(len(table.times))]
            for number, got in enumerate(table.values().reshape(-1, STEPS)):
                self.check(number, got, np.s_[:, y, x])
            return len(table.times)

    def read_chunk(self):
        if not self.server:
            return
        array = f"{self.server.dataset()}/rechunk/time={STEPS},lat=4,lon=4/zarr2/v"
        number, row, column = self.random.randrange(3), self.random.randrange(2), self.random.randrange(3)
        metadata, chunk = fetch(f"{array}/.zarray"), fetch(f"{array}/{number}.{row}.{column}")
        # A reload between the requests may change the codec.
        if self.accepts(metadata) and self.accepts(chunk) and fetch(f"{array}/.zarray").body == metadata.body:
            codec = metadata.json()["compressor"]
            cells = np.frombuffer(numcodecs.get_codec(codec).decode(chunk.body) if codec else chunk.body, "<i4")
            self.check(number, cells.reshape(STEPS, 4, 4), np.s_[:, 4 * row : 4 * row + 4, 4 * column : 4 * column + 4])


WEIGHTS = {
    World.read_series: 14,
    World.read_chunk: 10,
    World.append: 2,
    World.rewrite: 2,
    World.break_source: 1,
    World.damage_tiles: 2,
    World.damage_cache: 1,
    World.damage_index: 1,
    World.fill_disk: 1,
    World.update_index: 2,
    World.warm: 1,
    World.reload: 2,
    World.restart: 2,
    World.repair: 2,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("ZARRGATE_FAULT_SEEDS", 6))))
def test_every_answer_is_right_or_an_error(tmp_path, seed):
    world = World(tmp_path, seed)
    with world.running:
        for action in world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=120):
            print(action.__name__)
            action(world)
        world.repair()
    assert world.answers > 10
