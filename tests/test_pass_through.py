"""Stored chunks of every size go out as h5py reads them, whether from their file or from memory."""

import http.client
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import h5py
import numpy as np
import pytest

from support.archives import cut, flip, touch_later, write_period
from support.server import fetch, serve, wait_for

BLOSC_HEADER = 24
# Sides of square frames of noise, for raw chunks of about 1 kB, 20 kB, 200 kB and 1.3 MB.
TINY, USUAL, LARGE, HUGE = 22, 100, 316, 800


def write(path, side, steps, **storage):
    """One chunk a step. Returns the stored chunks."""
    noise = np.random.default_rng(side).integers(-4000, 4000, (steps, side, side), dtype="i2")
    write_period(path, range(steps), noise, chunksizes=(1, side, side), **storage)
    return stored(path)


def stored(path):
    with h5py.File(path) as file:
        return [file["v"].id.read_direct_chunk((step, 0, 0))[1] for step in range(len(file["v"]))]


def chunk(server, step, **options):
    return fetch(f"{server.dataset()}/zarr/v/c/{step}/0/0", **options)


def memory_files(server):
    return sum("memfd:" in str(link.resolve()) for link in Path(f"/proc/{server.process.pid}/fd").iterdir())


@pytest.mark.parametrize("side", [TINY, USUAL, LARGE, HUGE])
@pytest.mark.parametrize("deflated", [True, False])
def test_a_chunk_is_the_same_from_its_file_and_from_memory(tmp_path, side, deflated):
    chunks = write(tmp_path / "d.nc", side, 4, zlib=deflated)
    with serve(tmp_path / "d.nc") as server:
        for cache in ("source", "chunk-memory"):
            for step, want in enumerate(chunks):
                reply = chunk(server, step)
                assert (reply.headers["Zarrgate-Cache"], reply.body[BLOSC_HEADER * deflated :]) == (cache, want)
        half = len(chunks[2]) // 2
        assert chunk(server, 2, headers={"Range": f"bytes=-{half}"}).body == chunks[2][-half:]
        assert chunk(server, 2, headers={"If-None-Match": chunk(server, 2).headers["ETag"]}).status == 304


@pytest.mark.parametrize("side", [TINY, USUAL, HUGE])
def test_a_kept_chunk_follows_its_file_at_once(tmp_path, side):
    path = tmp_path / "d.nc"
    before = write(path, side, 4, zlib=False)
    with h5py.File(path) as file:
        offset = file["v"].id.get_chunk_info(1).byte_offset
    with serve(path) as server:
        assert [chunk(server, 1).body for _ in range(2)] == [before[1]] * 2
        flip(path, offset)
        touch_later(path)
        assert chunk(server, 1).body == stored(path)[1] != before[1]
        cut(path)
        assert chunk(server, 1).status >= 500


def test_a_slow_reader_gets_every_byte_in_order(tmp_path):
    chunks = write(tmp_path / "d.nc", USUAL, 400, zlib=False)
    with serve(tmp_path / "d.nc") as server, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        connection.connect(("127.0.0.1", urlsplit(server.url).port))
        # All at once, so that the replies overfill the socket and are cut anywhere.
        request = "GET /datasets/d/zarr/v/c/{}/0/0 HTTP/1.1\r\nHost: localhost\r\n\r\n"
        connection.sendall("".join(map(request.format, range(400))).encode())
        with connection.makefile("rb") as replies:
            for want in chunks:
                assert replies.readline().startswith(b"HTTP/1.1 200")
                assert replies.read(int(http.client.parse_headers(replies)["Content-Length"])) == want


def test_kept_chunks_give_way_to_decoded_ones_and_free_their_files(tmp_path):
    chunks = write(tmp_path / "d.nc", USUAL, 1500, complevel=1)
    with serve(tmp_path / "d.nc", "--memory", "64MiB") as server, ThreadPoolExecutor(4) as pool:

        def check(step):
            assert chunk(server, step).body[BLOSC_HEADER:] == chunks[step]

        def decode_all():
            for block in range(150):
                assert fetch(f"{server.dataset()}/rechunk/time=10/zarr/v/c/{block}/0/0").status == 200

        list(pool.map(check, range(1500)))
        # Kept chunks have at most 30% of the budget, in files of 2 MiB.
        assert 2 <= memory_files(server) <= 9
        checks = pool.map(check, range(1500))
        wait_for(lambda: decode_all() or memory_files(server) == 0, "the memory files to close")
        list(checks)
        check(0)


def test_chunks_go_out_where_no_memory_file_may_be_made(tmp_path):
    chunks = write(tmp_path / "d.nc", USUAL, 4, zlib=False)
    with serve(tmp_path / "d.nc") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8192, 8192))
        assert [chunk(server, step % 4).body for step in range(8)] == chunks * 2
        assert memory_files(server) == 0
