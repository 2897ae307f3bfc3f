"""64 clients on a dataset five times the memory.

`sarah-long` is 1.4 GB when decoded, and the server has `--memory 256MiB`. For eight seconds, 64 Python threads ask for
random whole pixels as Arrow and compare every value with what h5py reads. They share the cores with the server, so the
latencies include their own queueing.
"""

import numpy as np

import load
import sarah
from harness import MB, MIB, Bench, peak_rss, timed


def run(bench: Bench) -> None:
    truth = sarah.long_values(bench)
    source = (*bench.indexed(sarah.LONG), "--memory", f"{load.MEMORY_MIB}MiB", "--cache-dir", bench.folder())

    def measure(state: str) -> None:
        with bench.serve(*source) as server:
            seconds, latencies = timed(lambda: load.drive(server.url, truth, [load.pixel], 64, bench.size(8, 1)))
            peak = peak_rss(server.process.pid)
        bench.record(f"{state}: pixels, all right", len(latencies) / seconds, unit="/s")
        for percent in (50, 99):
            bench.record(f"{state}: p{percent}", float(np.percentile(latencies, percent)))
        bench.record(f"{state}: peak memory", peak, unit="B", at_most=load.MEMORY_MIB * MIB + 100 * MB)

    measure("Empty cache")
    bench.zarrgate("warm", *source)
    measure("Warmed")
