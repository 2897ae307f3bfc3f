"""Where the chunks of a SARAH-like archive are, and how fast floor.c can do nothing but inflate them."""

import math
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import h5py
import pandas as pd

from harness import Bench


def stored_chunks(files: list[Path]) -> Iterator[tuple[str, int, int, int, int, int]]:
    """Each chunk's file name, its place in chunks along time, y and x, its offset and its length."""
    for day, path in enumerate(files):
        found: list[h5py.h5d.StoreInfo] = []
        with h5py.File(path) as file:
            file["SIS"].id.chunk_iter(found.append)
            steps, (depth, height, width) = len(file["SIS"]), file["SIS"].chunks
        for chunk in found:
            step, y, x = chunk.chunk_offset
            yield path.name, (day * steps + step) // depth, y // height, x // width, chunk.byte_offset, chunk.size


def chunk_table(bench: Bench, kind: str) -> pd.DataFrame:
    """`stored_chunks` as a table, for an archive whose chunks are a day long."""

    def make(out: Path) -> None:
        rows = stored_chunks(sorted(bench.archive(kind).iterdir()))
        pd.DataFrame(rows, columns=["name", "day", "y", "x", "offset", "length"]).to_parquet(out)

    return pd.read_parquet(bench.cached(f"{kind}.chunks", make))


def inflate_seconds(bench: Bench, kind: str, chunks: pd.DataFrame, then_zstd: bool = False, repeats: int = 3) -> float:
    """Needs a C compiler, and the headers of libdeflate and zstd (on Debian, libdeflate-dev and libzstd-dev)."""
    program = bench.folder() / "floor"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", program, "-ldeflate", "-lzstd"], check=True)
    rows = zip(chunks["offset"], chunks["length"], chunks["name"], strict=True)
    listing = "".join(f"{offset} {length} {bench.data / kind / name}\n" for offset, length, name in rows)
    args = [str(program), str(len(os.sched_getaffinity(0))), str(2 * math.prod(bench.spec(kind).chunks))]
    args += ["zstd"] if then_zstd else []
    return bench.median_of(lambda: float(subprocess.check_output(args, input=listing, text=True)), repeats)
