"""Indexing.

`zarrgate index` from start to exit. kerchunk scans with a process for each core, combines and writes Parquet; it is
timed on the first twentieth of the files, without its imports, and its time is multiplied by twenty.
"""

import peers
import sarah
from harness import MB, Bench, folder_bytes


def run(bench: Bench) -> None:
    folder, out = bench.archive(sarah.LONG), bench.folder() / "d.parq"
    runs = sorted((bench.zarrgate("index", folder, "-o", out) for _ in range(3)), key=lambda done: done.seconds)
    paths = [str(path) for path in sorted(folder.iterdir())]
    some = paths[: max(2, len(paths) // 20)]
    theirs = peers.apart(peers.kerchunk_index_seconds, some, bench.folder() / "k.parq") * len(paths) / len(some)
    work = f"Index `sarah-long`, {len(paths):,} files"
    bench.compare(work, runs[1].seconds, f"kerchunk, scaled from {len(some)} files", theirs, faster=30)
    bench.record("Peak memory", max(done.peak_bytes for done in runs), unit="B", at_most=200 * MB)
    bench.record("Size of the index", folder_bytes(out), unit="B")
    bench.record("`--update` with nothing new", bench.zarrgate("index", folder, "-o", out, "--update").seconds)
    bench.record("`verify`", bench.zarrgate("verify", out, "--allow", folder).seconds)
