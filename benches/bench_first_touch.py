"""First touch of a pixel.

One pixel of `sarah-long` (7,305 daily files, 350,640 steps) as Arrow, from a server that has just started with an
empty cache. The limit is a C program that only opens, reads and inflates the same chunks with libdeflate on every
core. The page cache is warm, here and in every other benchmark.
"""

import numpy as np

import floor
import peers
import sarah
from clients import arrow_column, body, curl
from harness import Bench, timed

Y, X = 10, 20


def run(bench: Bench) -> None:
    index, foreign = bench.indexed(sarah.LONG), peers.kerchunk_index(bench, sarah.LONG)
    loop_seconds, expected = timed(lambda: sarah.h5py_pixel(bench.data / sarah.LONG, Y, X))
    limit = floor.inflate_seconds(bench, sarah.LONG, floor.chunk_table(bench, sarah.LONG).query("y == 0 and x == 0"))

    def first_touch(*source: object) -> float:
        with bench.serve(f"d={source[0]}", *source[1:]) as server:
            url = server.url + sarah.pixel_path(Y, X)
            (transfer,) = curl([url])
            np.testing.assert_array_equal(arrow_column(body(url)), expected)
        return transfer.seconds

    ours = bench.median_of(lambda: first_touch(*index))
    bench.compare("HTTP, our index", ours, "libdeflate alone", limit, within=1.5)
    bench.compare("HTTP, our index", ours, "h5py loop", loop_seconds, faster=10)
    bench.compare(
        "HTTP, kerchunk's index",
        bench.median_of(lambda: first_touch(foreign), 1),
        "libdeflate alone",
        limit,
        within=1.5,
    )

    lat, lon = sarah.place(Y, X)
    command = ("series", *index, "--var", "SIS", "--lat", lat, "--lon", lon)
    whole = bench.median_of(lambda: bench.zarrgate(*command).seconds)
    bench.compare("`zarrgate series` as CSV, start to exit", whole, "h5py loop", loop_seconds)
