"""Runs the real zarrgate binary: as a server on a free loopback port, or as one command."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "sample"
BINARY = Path(os.environ.get("ZARRGATE_BINARY", ROOT / "target/debug/zarrgate")).absolute()
PATIENCE_SECONDS = 120

# A proxy named in the environment must never see loopback traffic.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        """The body as strict JSON, in which NaN and Infinity are errors."""
        return json.loads(self.body, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def fetch(
    url: str, headers: Mapping[str, str] | None = None, method: str | None = None, body: bytes | None = None
) -> Reply:
    """Makes one request and returns the reply, whatever its status."""
    request = urllib.request.Request(url, data=body, headers=dict(headers or {}), method=method)
    try:
        response = _OPENER.open(request, timeout=PATIENCE_SECONDS)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Reply(response.status, response.headers, response.read())


def wait_for[T](condition: Callable[[], T | None], what: str) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return result


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log_path: Path

    def dataset(self, id: str = "d") -> str:
        return f"{self.url}/datasets/{id}"

    def log(self) -> str:
        """All that the server has printed so far."""
        return self.log_path.read_text(errors="replace")

    def wait_until_settled(self) -> None:
        """Waits until every dataset has loaded or failed."""

        def settled() -> bool:
            return all(entry["status"] != "loading" for entry in fetch(f"{self.url}/datasets").json()["datasets"])

        wait_for(settled, "the datasets")


def _environment(scratch: str, env: Mapping[str, str] | None) -> dict[str, str]:
    """The caller's environment without its zarrgate and cloud settings, and with a cache folder of its own."""
    foreign = ("ZARRGATE_", "AWS_", "GOOGLE_", "AZURE_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**kept, "XDG_CACHE_HOME": scratch, "ZARRGATE_CACHE_DIR": f"{scratch}/cache", **(env or {})}


def _command(args: Sequence[object], memory_cap: int | None) -> list[str]:
    """With a cap, allocating more bytes than that ends the process."""
    return [*(["prlimit", f"--data={memory_cap}"] if memory_cap else []), str(BINARY), *map(str, args)]


@contextlib.contextmanager
def serve(
    *args: object,
    env: Mapping[str, str] | None = None,
    ready: bool = True,
    cwd: Path | None = None,
    memory_cap: int | None = None,
) -> Iterator[Server]:
    """Runs `zarrgate serve ARGS` until the block ends. With `ready=False` it does not wait for /readyz."""
    with tempfile.TemporaryDirectory(prefix="zarrgate-test-") as scratch:
        log_path = Path(scratch, "log")
        command = _command(["serve", *args], memory_cap)
        if "--bind" not in command:
            command += ["--bind", "127.0.0.1:0"]
        with log_path.open("wb") as log:
            # SIGXFSZ stays ignored, as it is in Python, so that a limit on file size acts like a full disk.
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=_environment(scratch, env), cwd=cwd, restore_signals=False
            )

        def while_alive[T](result: T) -> T:
            if not result and process.poll() is not None:
                raise RuntimeError(f"the server ended with status {process.returncode}:\n{log_path.read_text()}")
            return result

        address = re.compile(r"listening on (http://[\w.:\[\]-]+:\d+)\D")
        try:
            found = wait_for(lambda: while_alive(address.search(log_path.read_text())), "the server's address")
            server = Server(found[1], process, log_path)
            if ready:
                wait_for(lambda: while_alive(fetch(f"{server.url}/readyz").status == 200), "/readyz")
            yield server
            assert "panicked at" not in server.log(), server.log()
        except BaseException as error:
            error.add_note(f"The end of the server's log:\n{log_path.read_text(errors='replace')[-3000:]}")
            raise
        finally:
            process.kill()
            process.wait()


def run(
    *args: object,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    cwd: Path | None = None,
    memory_cap: int | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs `zarrgate ARGS` to its end and returns its text output. A panic always fails the test."""
    with tempfile.TemporaryDirectory(prefix="zarrgate-test-") as scratch:
        result = subprocess.run(
            _command(args, memory_cap),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=_environment(scratch, env),
            cwd=cwd,
            timeout=PATIENCE_SECONDS,
        )
    assert "panicked at" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, f"zarrgate ended with status {result.returncode}:\n{result.stderr}"
    return result
