"""Runs benchmarks and prints their tables, or writes them into docs/performance.md."""

import argparse
import importlib
import inspect
import os
import re
import sys
import tempfile
import time
import traceback
from dataclasses import astuple
from pathlib import Path

import psutil

from harness import Bench, Row

BENCHES = Path(__file__).resolve().parent
PAGE = BENCHES.parent / "docs/performance.md"
NAMES = sorted(path.stem.removeprefix("bench_") for path in BENCHES.glob("bench_*.py"))


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / (1 << 30)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, {memory:.0f} GiB"


def section(name: str, docstring: str, rows: list[Row]) -> str:
    title, _, method = docstring.partition("\n")
    header = ("Work", "zarrgate", "Peer", "Ratio", "Target", "Met")
    cells = [astuple(row) for row in rows]
    used = [column for column in range(len(header)) if any(row[column] for row in cells)]
    lines = [header, ("---",) * len(header), *cells]
    table = "\n".join("| " + " | ".join(line[column] for column in used) + " |" for line in lines)
    parts = [f"## {title.rstrip('.')}", method.strip(), table, f"`benches/run {name}` on {hardware()}."]
    return "\n\n".join(filter(None, parts))


def write_section(name: str, text: str) -> None:
    page = PAGE.read_text() if PAGE.exists() else "# Performance\n"
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    if start not in page:
        page += f"\n{start}{end}\n"
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(f"{page.partition(start)[0]}{start}\n{text}\n{end}{page.partition(end)[2]}")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--data", type=Path, default=BENCHES.parent / "target/bench-data", help="where inputs are kept")
    parser.add_argument("--soak-seconds", type=float, default=600, help="the length of `soak`; default: 600")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="tiny sizes: shows only that the benchmarks run")
    mode.add_argument("--write", action="store_true", help="replace the sections in docs/performance.md")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    return args


def measure(name: str, args: argparse.Namespace) -> str:
    module = importlib.import_module(f"bench_{name}")
    data = args.data.resolve() / "quick" if args.quick else args.data.resolve()
    with tempfile.TemporaryDirectory(prefix="zarrgate-bench-") as scratch:
        bench = Bench(data, Path(scratch), Path(os.environ["ZARRGATE_BINARY"]), args.quick, args.soak_seconds)
        module.run(bench)
    return section(name, inspect.getdoc(module) or name, bench.rows)


def main() -> None:
    args = arguments()
    failed = []
    for name in args.names or NAMES:
        print(f"running {name}", file=sys.stderr)
        start = time.monotonic()
        try:
            text = measure(name, args)
        except Exception:  # One broken benchmark must not cost the others' results.
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        print(text, end="\n\n", flush=True)
        if args.write:
            write_section(name, text)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
