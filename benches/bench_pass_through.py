"""Stored chunks, passed through.

wrk keeps 32 connections busy with up to 10,000 random chunks. They are those of `sarah`, and those of one day of
`sarah-frames` in each of SARAH-3's chunk shapes. nginx serves the same stored bytes as files, with `sendfile` and its
cache of open files. With `--memory 64MiB` few chunks can be kept, so most are read from their files. Client and server
share the cores. The two servers take turns for twenty rounds of a second, since the machine's pace drifts. The figures
are medians, without the first round.
"""

import random
import statistics
from pathlib import Path

import floor
from clients import body, wrk
from harness import MB, MIB, Bench, figure, peak_rss, preload

MOST_CHUNKS = 10_000


def run(bench: Bench) -> None:
    year, frames = (sorted(bench.archive(kind).iterdir()) for kind in ("sarah", "sarah-frames"))
    cases = {"sarah": year, "rows": frames[3:4], "quarter-frames": frames[:1], "frames": frames[-1:]}
    for name, files in cases.items():
        compare(bench, name, files, 2048, within=1)
        compare(bench, name, files, 64)


def export(files: list[Path], out: Path) -> None:
    chunks = list(floor.stored_chunks(files))
    for name, step, y, x, offset, length in random.Random(0).sample(chunks, min(MOST_CHUNKS, len(chunks))):
        chunk = out / f"SIS/c/{step}/{y}/{x}"
        chunk.parent.mkdir(parents=True, exist_ok=True)
        with files[0].with_name(name).open("rb") as file:
            file.seek(offset)
            chunk.write_bytes(file.read(length))


def compare(bench: Bench, name: str, files: list[Path], memory_mib: int, within: float | None = None) -> None:
    exported = preload(bench.cached(f"chunks-of-{name}", lambda out: export(files, out)))
    keys = sorted(str(path.relative_to(exported)) for path in exported.glob("SIS/c/*/*/*"))
    random.Random(0).shuffle(keys)
    with (
        bench.serve(*(f"d={path}" for path in files), "--memory", f"{memory_mib}MiB") as server,
        bench.nginx(exported) as nginx,
    ):
        url = f"{server.dataset()}/zarr"
        rounds = [[wrk(each, keys, 1, bench.scratch) for each in (url, nginx)] for _ in range(bench.size(20, 2))]
        assert all(body(f"{url}/{key}").endswith((exported / key).read_bytes()) for key in keys[:50])

        ours, limit = map(statistics.median, zip(*rounds[1:], strict=True))
        size = figure(statistics.mean((exported / key).stat().st_size for key in keys) / 1000, "kB")
        bench.compare(f"{name}, {size}, `--memory {memory_mib}MiB`", ours, "nginx", limit, within=within, unit="/s")
        bench.record("Peak memory", peak_rss(server.process.pid), unit="B", at_most=memory_mib * MIB + 100 * MB)
