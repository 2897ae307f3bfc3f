"""What every benchmark needs: inputs, the binary, clocks, memory figures and a table to fill.

A benchmark is a `bench_NAME.py` with `def run(bench: Bench) -> None`. Its docstring is its method: the first line
becomes the heading of its section in docs/performance.md, and the rest stands above its table.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass, field
from pathlib import Path

import archives
from support import server
from support.remote_nginx import nginx

MB = 1_000_000
MIB = 1 << 20

# A child inherits its parent's peak memory, so commands start from this small interpreter and not from ours.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)
_, status, usage = os.wait4(pid, 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss * 1024}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Finished:
    """A command that succeeded."""

    seconds: float
    peak_bytes: int
    stdout: bytes


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: str = ""


@dataclass
class Bench:
    """One benchmark's run. `data` outlives it; `scratch` does not."""

    data: Path
    scratch: Path
    binary: Path
    quick: bool = False
    soak_seconds: float = 600
    rows: list[Row] = field(default_factory=list)

    def size[T](self, full: T, quick: T) -> T:
        """Picks a size or a count by mode."""
        return quick if self.quick else full

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """The input `name` in the data folder. If it is absent, `make` creates it at the path that it is given."""
        path = self.data / name
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            self.data.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.data, prefix=".making-") as folder:
                make(Path(folder, name))
                Path(folder, name).rename(path)
        return path

    def spec(self, kind: str) -> archives.Spec:
        """The variable, file count and shape of the archive `kind`."""
        return self.size(archives.KINDS[kind], archives.tiny(archives.KINDS[kind]))

    def archive(self, kind: str) -> Path:
        """The folder of one of `archives.KINDS`, read once so that it is in the page cache."""
        return preload(self.cached(kind, lambda out: archives.write_archive(self.spec(kind), out)))

    def source(self, kind: str) -> str:
        """The archive `kind` as a SOURCE argument."""
        folder = self.archive(kind)
        return f"{folder}/{{time:%Y%m%d_%H}}z_anl.zarr" if kind == "hrrr" else str(folder)

    def indexed(self, kind: str) -> tuple[Path, str, Path]:
        """Indexes the archive `kind`, and gives the index with the flag that lets it read the archive."""
        index = self.folder() / "d.parq"
        self.zarrgate("index", self.source(kind), "-o", index)
        return index, "--allow", self.data / kind

    def folder(self) -> Path:
        """A new empty folder, removed after the benchmark."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def serve(self, *args: object, env: dict[str, str] | None = None) -> AbstractContextManager[server.Server]:
        """Runs `zarrgate serve ARGS` until the block ends, with an empty cache unless `--cache-dir` is given."""
        return server.serve(*map(str, args), env=env)

    def nginx(self, root: Path) -> AbstractContextManager[str]:
        """Serves `root` on loopback, and yields the URL."""
        return nginx(root, files_change=False)

    def zarrgate(self, *args: object) -> Finished:
        """Runs `zarrgate ARGS`, with an empty cache unless `--cache-dir` is given."""
        cache = self.folder()
        try:
            return command(self.binary, *args, env={"ZARRGATE_CACHE_DIR": str(cache)})
        finally:
            shutil.rmtree(cache)

    def median(self, work: Callable[[], object], repeats: int = 3) -> float:
        """The median seconds that `work` takes."""
        return self.median_of(lambda: timed(work)[0], repeats)

    def median_of(self, measure: Callable[[], float], repeats: int = 3) -> float:
        """The median of a figure that `measure` takes itself, for work with a set-up that must not count."""
        return statistics.median(measure() for _ in range(self.size(repeats, 1)))

    def compare(
        self,
        work: str,
        ours: float,
        peer: str,
        theirs: float,
        *,
        faster: float | None = None,
        within: float | None = None,
        unit: str = "s",
    ) -> None:
        """Records our figure beside a peer's. The target is to be `faster` times better, or `within` times as bad."""
        gain = ours / theirs if unit == "/s" else theirs / ours
        better, worse = ("smaller", "larger") if unit == "B" else ("faster", "slower")
        ratio = f"{number(gain)}× {better}" if gain >= 1 else f"{number(1 / gain)}× {worse}"
        target, met = "", None
        if faster is not None:
            target, met = f"{faster:g}× {better}", gain >= faster
        elif within is not None:
            target, met = f"within {within:g}×" if within > 1 else f"no {worse}", gain * within >= 1
        self.add(Row(work, figure(ours, unit), f"{peer}: {figure(theirs, unit)}", ratio, target, verdict(met)))

    def record(self, work: str, ours: float, *, unit: str = "s", at_most: float | None = None) -> None:
        """Records a figure that has no peer. Units are `s`, `B`, `/s`, or any word."""
        if at_most is None:
            self.add(Row(work, figure(ours, unit)))
        else:
            self.add(
                Row(work, figure(ours, unit), "", "", f"at most {figure(at_most, unit)}", verdict(ours <= at_most))
            )

    def add(self, row: Row) -> None:
        print("  " + " | ".join(filter(None, astuple(row))), file=sys.stderr)
        self.rows.append(row)


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def command(*args: object, env: dict[str, str] | None = None) -> Finished:
    """Runs any program to its end, and measures its time and peak resident memory."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, args)]
    done = subprocess.run(launch, capture_output=True, env=os.environ | (env or {}), check=False)
    if done.returncode:
        raise RuntimeError(f"{launch[4:]} failed:\n{done.stderr.decode()[-4000:]}")
    seconds, peak = done.stderr.split()[-2:]
    return Finished(float(seconds), int(peak), done.stdout)


def peak_rss(pid: int) -> int:
    """The most resident memory that a running process has had, in bytes."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_under(folder))


def preload(folder: Path) -> Path:
    """Brings a folder into the page cache, so that whoever reads it first does not pay for the disk."""
    for path in files_under(folder):
        path.read_bytes()
    return folder


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(value: float, unit: str) -> str:
    if unit == "s":
        return f"{number(value)} s" if value >= 1 else f"{number(value * 1000)} ms"
    if unit == "B":
        return f"{number(value / MB)} MB"
    return f"{number(value)}/s" if unit == "/s" else f"{number(value)} {unit}".strip()


def verdict(met: bool | None) -> str:
    return {None: "", True: "yes", False: "**no**"}[met]
