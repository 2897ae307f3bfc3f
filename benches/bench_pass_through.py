"""Stored chunks, passed through.

wrk keeps 32 connections busy with 10,000 random chunks of `sarah` (366 files of 232×238). nginx serves the same stored
bytes as files, with `sendfile` and its cache of open files. Client and server share the cores. The two servers take
turns for ten rounds of a second, since the machine's pace drifts. The figures are medians, without the first round.
"""

import statistics
from pathlib import Path

import floor
from clients import body, wrk
from harness import MB, MIB, Bench, peak_rss, preload

KIND = "sarah"


def run(bench: Bench) -> None:
    table = floor.chunk_table(bench, KIND)
    chunks = table.sample(min(10_000, len(table)), random_state=0).to_dict("records")
    keys = ["SIS/c/{day}/{y}/{x}".format_map(chunk) for chunk in chunks]

    def export(out: Path) -> None:
        for key, chunk in zip(keys, chunks, strict=True):
            (out / key).parent.mkdir(parents=True, exist_ok=True)
            with (bench.data / KIND / chunk["name"]).open("rb") as file:
                file.seek(chunk["offset"])
                (out / key).write_bytes(file.read(chunk["length"]))

    exported, index = preload(bench.cached(f"{KIND}-chunks", export)), bench.indexed(KIND)
    for memory_mib, within in ((2048, 1), (64, None)):
        with bench.serve(*index, "--memory", f"{memory_mib}MiB") as server, bench.nginx(exported) as nginx:
            url = f"{server.dataset()}/zarr"
            assert body(f"{url}/{keys[0]}").endswith((exported / keys[0]).read_bytes())
            rounds = [[wrk(each, keys, 1, bench.scratch) for each in (url, nginx)] for _ in range(bench.size(10, 2))]

            ours, limit = map(statistics.median, zip(*rounds[1:], strict=True))
            bench.compare(f"Chunks, `--memory {memory_mib}MiB`", ours, "nginx", limit, within=within, unit="/s")
            bench.record("Peak memory", peak_rss(server.process.pid), unit="B", at_most=memory_mib * MIB + 100 * MB)
