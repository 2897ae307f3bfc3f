"""Soak.

Sixteen clients send a random mix of whole pixels, weeks as CSV, area means, stored chunks and rechunked chunks of
`sarah-long`, and compare every value with what h5py reads. The server has `--memory 256MiB`, and a disk cache too small
for the tiles, so both caches keep evicting. The run has twenty rounds; the dataset is reloaded after each, and memory
and open files are sampled. `--soak-seconds` sets the length.
"""

import signal
import time

import numpy as np
import psutil

import load
import sarah
from harness import MB, MIB, Bench, peak_rss

KINDS = (load.pixel, load.week_as_csv, load.area_mean, load.stored_chunk, load.rechunked)
ROUNDS = 20


def run(bench: Bench) -> None:
    truth, seconds = sarah.long_values(bench), bench.size(bench.soak_seconds, 4)
    latencies, resident, open_files = [], [], []
    limits = ("--memory", f"{load.MEMORY_MIB}MiB", "--cache-size", "300MiB")
    with bench.serve(*bench.indexed(sarah.LONG), *limits) as server:
        process = psutil.Process(server.process.pid)
        start = time.monotonic()
        for number in range(ROUNDS):
            latencies += load.drive(server.url, truth, KINDS, 16, seconds / ROUNDS, seed=number)
            resident.append(process.memory_info().rss)
            open_files.append(process.num_fds())
            process.send_signal(signal.SIGHUP)
        elapsed, peak = time.monotonic() - start, peak_rss(process.pid)

    bench.record(f"Replies in {elapsed:.0f} s, all right", len(latencies), unit="")
    for percent in (50, 99):
        bench.record(f"p{percent}", float(np.percentile(latencies, percent)))
    bench.record("Peak memory", peak, unit="B", at_most=load.MEMORY_MIB * MIB + 100 * MB)
    # The caches are still filling in the first quarter.
    for name, samples, unit in (("Memory", resident, "B"), ("Open files", open_files, "")):
        second, last = (max(samples[ROUNDS * n // 4 : ROUNDS * (n + 1) // 4]) for n in (1, 3))
        bench.record(f"{name}, most in the second quarter", second, unit=unit)
        bench.record(f"{name}, most in the last quarter", last, unit=unit, at_most=1.1 * second)
