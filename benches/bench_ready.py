"""Time to ready.

From starting the process on `sarah-long` to the first 200 from `/readyz`. A first start on files indexes them, and a
first start on kerchunk's index compares it with every file's header. Later starts find that work in the cache folder.
"""

import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import peers
import sarah
from harness import Bench
from support.remote_nginx import free_ports
from support.server import fetch


def ready_seconds(bench: Bench, source: tuple[object, ...], cache: Path) -> float:
    """Starts the server itself, because `Bench.serve` polls too seldom for this."""
    (port,) = free_ports(1)
    args = [bench.binary, "serve", *source, "--cache-dir", cache, "--bind", f"127.0.0.1:{port}"]
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, args)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and (waited := time.perf_counter() - start) < 300:
                with suppress(OSError):
                    if fetch(f"http://127.0.0.1:{port}/readyz").status == 200:
                        return time.perf_counter() - start
                time.sleep(max(0.002, waited / 50))
        finally:
            process.terminate()
    raise RuntimeError(f"{args} never became ready")


def run(bench: Bench) -> None:
    sources: list[tuple[str, tuple[object, ...], float | None]] = [
        ("Our index", bench.indexed(sarah.LONG), 0.1),
        ("kerchunk's index", (peers.kerchunk_index(bench, sarah.LONG),), 0.1),
        ("The folder of files", (bench.data / sarah.LONG,), None),
    ]
    for name, source, target in sources:
        start = partial(ready_seconds, bench, source, bench.folder())
        bench.record(f"{name}, first start", start())
        bench.record(f"{name}, later starts", bench.median_of(start, 5), at_most=target)
