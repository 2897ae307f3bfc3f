"""Many clients at once on `sarah-long`, each of which checks every value that it gets."""

import http.client
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numcodecs
import numpy as np
from numpy.typing import NDArray

import sarah
from clients import arrow_column, body_over

MEMORY_MIB = 256

type Truth = NDArray[np.int16]


@dataclass(frozen=True)
class Question:
    path: str
    read: Callable[[bytes], NDArray[Any]]
    answer: NDArray[Any]
    tolerance: float = 0

    def check(self, reply: bytes) -> None:
        values = self.read(reply)
        if not np.array_equal(values, self.answer, equal_nan=True):
            np.testing.assert_allclose(values, self.answer, rtol=self.tolerance, err_msg=self.path)


type Ask = Callable[[Truth, np.random.Generator], Question]


def _corner(truth: Truth, rng: np.random.Generator, size: tuple[int, int, int]) -> tuple[slice, ...]:
    """A random whole block of latitude, longitude and time, on a grid of such blocks."""
    starts = [int(rng.integers(whole // part)) * part for whole, part in zip(truth.shape, size, strict=True)]
    return tuple(slice(start, start + part) for start, part in zip(starts, size, strict=True))


def _days(steps: slice) -> str:
    first, last = (np.datetime64("2000-01-01") + step // sarah.STEPS_PER_FILE for step in (steps.start, steps.stop - 1))
    return f"&start={first}&end={last}"


def _chunk(truth: Truth, rng: np.random.Generator, view: str, size: tuple[int, int, int]) -> Question:
    block = _corner(truth, rng, size)
    y, x, t = (part.start // (part.stop - part.start) for part in block)
    return Question(
        f"/datasets/d/{view}/SIS/c/{t}/{y}/{x}",
        lambda reply: np.frombuffer(numcodecs.Blosc().decode(reply), "<i2"),
        truth[block].transpose(2, 0, 1).ravel(),
    )


def pixel(truth: Truth, rng: np.random.Generator) -> Question:
    y, x = (int(rng.integers(size)) for size in truth.shape[:2])
    return Question(sarah.pixel_path(y, x), arrow_column, sarah.masked(truth[y, x]))


def week_as_csv(truth: Truth, rng: np.random.Generator) -> Question:
    y, x, steps = _corner(truth, rng, (1, 1, 7 * sarah.STEPS_PER_FILE))
    return Question(
        sarah.pixel_path(y.start, x.start, "csv") + _days(steps),
        lambda reply: np.array([float(line.split(b",")[1] or "nan") for line in reply.splitlines()[1:]]),
        sarah.masked(truth[y, x, steps]).ravel(),
    )


def area_mean(truth: Truth, rng: np.random.Generator) -> Question:
    y, x, steps = _corner(truth, rng, (6, 6, 7 * sarah.STEPS_PER_FILE))
    mean = sarah.masked(truth[y, x, steps]).mean((0, 1), dtype="f8")
    return Question(f"{sarah.area_path(y, x)}&weights=none{_days(steps)}", arrow_column, mean, 1e-6)


def stored_chunk(truth: Truth, rng: np.random.Generator) -> Question:
    return _chunk(truth, rng, "zarr", (32, 32, 48))


def rechunked(truth: Truth, rng: np.random.Generator) -> Question:
    return _chunk(truth, rng, "rechunk/time=400,lat=8,lon=8/zarr", (8, 8, 400))


def drive(url: str, truth: Truth, kinds: Sequence[Ask], clients: int, seconds: float, seed: int = 0) -> list[float]:
    """The seconds that each request took. A wrong value or an error ends the run."""
    deadline, failed = time.monotonic() + seconds, threading.Event()

    def client(number: int) -> list[float]:
        rng, latencies = np.random.default_rng([seed, number]), list[float]()
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=300)
        try:
            while not latencies or (time.monotonic() < deadline and not failed.is_set()):
                question = kinds[int(rng.integers(len(kinds)))](truth, rng)
                start = time.perf_counter()
                reply = body_over(connection, question.path)
                latencies.append(time.perf_counter() - start)
                question.check(reply)
        except BaseException:
            failed.set()
            raise
        finally:
            connection.close()
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        return [latency for latencies in pool.map(client, range(clients)) for latency in latencies]
