"""Remote archives.

`sarah` (366 files) is on nginx, behind a Python proxy that holds each request for 20 ms and shares the cores. kerchunk
indexes with a process for each core; it is timed on a sixth of the files and scaled. For the pixel, kerchunk and
Icechunk get references to the same chunks, are opened beforehand, and are read with zarr-python alone, once with its
default of 10 requests in flight and once with 64.
"""

import datetime as dt
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fsspec
import icechunk
import numpy as np
import pandas as pd
import zarr
from numpy.typing import NDArray
from zarr.codecs.numcodecs import Shuffle, Zlib

import archives
import floor
import peers
import sarah
from clients import arrow_column, body
from harness import Bench, timed
from support.remote_proxy import proxy

KIND = "sarah"
Y, X = 10, 20

type Opener = Callable[[str, archives.Spec, pd.DataFrame], zarr.Array[Any]]


def kerchunk_array(url: str, spec: archives.Spec, table: pd.DataFrame) -> zarr.Array[Any]:
    layout = {
        "zarr_format": 2,
        "shape": (spec.files * sarah.STEPS_PER_FILE, *spec.shape),
        "chunks": spec.chunks,
        "dtype": "<i2",
        "fill_value": sarah.FILL,
        "order": "C",
        "filters": [{"id": "shuffle", "elementsize": 2}, {"id": "zlib", "level": 4}],
        "compressor": None,
    }
    refs = {
        f"SIS/{day}.{y}.{x}": [f"{url}/{name}", offset, length]
        for name, day, y, x, offset, length in table.itertuples(index=False)
    }
    fo = {"SIS/.zarray": json.dumps(layout), **refs}
    files = fsspec.filesystem(
        "reference", fo=fo, remote_protocol="http", asynchronous=True, remote_options={"asynchronous": True}
    )
    return zarr.open_array(zarr.storage.FsspecStore(files, read_only=True), path="SIS", mode="r", zarr_format=2)


def icechunk_array(url: str, spec: archives.Spec, table: pd.DataFrame) -> zarr.Array[Any]:
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(f"{url}/", icechunk.http_store()))
    repository = icechunk.Repository.create(icechunk.in_memory_storage(), config, {f"{url}/": None})
    session = repository.writable_session("main")
    zarr.create_array(
        session.store,
        name="SIS",
        shape=(spec.files * sarah.STEPS_PER_FILE, *spec.shape),
        chunks=spec.chunks,
        dtype="i2",
        compressors=[Shuffle(elementsize=2), Zlib(level=4)],
    )
    refs = [
        icechunk.VirtualChunkSpec([day, y, x], f"{url}/{name}", offset, length)
        for name, day, y, x, offset, length in table.itertuples(index=False)
    ]
    session.store.set_virtual_refs("SIS", refs)
    session.commit("Point at the archive")
    return zarr.open_array(repository.readonly_session("main").store, path="SIS", mode="r")


def peer_pixel(opener: Opener, in_flight: int, *args: Any) -> tuple[float, NDArray[Any]]:
    warnings.simplefilter("ignore")
    icechunk.set_logs_filter("error")
    zarr.config.set({"async.concurrency": in_flight})
    array = opener(*args)
    return timed(lambda: sarah.masked(np.asarray(array[:, Y, X])))


def run(bench: Bench) -> None:
    spec, folder, index = bench.spec(KIND), bench.archive(KIND), bench.folder() / "d.parq"
    table, expected = floor.chunk_table(bench, KIND), sarah.h5py_pixel(folder, Y, X)
    with bench.nginx(folder) as origin, proxy(origin, delay_seconds=0.02) as far:
        days = ("--start", archives.START.date(), "--end", archives.START.date() + dt.timedelta(spec.files - 1))
        ours = bench.zarrgate("index", f"{far.url}/SISin{{time:%Y%m%d}}0000.nc", *days, "-o", index).seconds
        requests, fetched = len(far.requests), far.body_bytes
        some = [f"{far.url}/{path.name}" for path in sorted(folder.iterdir())][: max(2, spec.files // 6)]
        theirs = peers.apart(peers.kerchunk_index_seconds, some, Path(bench.folder(), "k.parq"))
        bench.compare(
            "Index", ours, f"kerchunk, scaled from {len(some)} files", theirs * spec.files / len(some), faster=10
        )
        bench.record("Index: requests for each file", requests / spec.files, unit="")
        bench.record("Index: bytes fetched", fetched, unit="B")

        repeats = []

        def first_touch() -> float:
            with bench.serve(index, "--allow", far.url) as server:
                seconds, reply = timed(lambda: body(server.url + sarah.pixel_path(Y, X)))
                far.forget()
                assert body(server.url + sarah.pixel_path(Y, X)) == reply
                repeats.append(len(far.gets()))
            np.testing.assert_array_equal(arrow_column(reply), expected)
            return seconds

        ours = bench.median_of(first_touch)
        for name, opener in (("kerchunk", kerchunk_array), ("Icechunk", icechunk_array)):
            for in_flight, target in ((10, 3), (64, None)):
                theirs, values = peers.apart(peer_pixel, opener, in_flight, far.url, spec, table)
                np.testing.assert_array_equal(values, expected)
                bench.compare("First touch of a pixel", ours, f"{name}, {in_flight} in flight", theirs, faster=target)
        bench.record("The pixel again: requests for data", max(repeats), unit="", at_most=0)
