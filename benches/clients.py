"""HTTP clients that are quick enough not to be what is measured, and readers of what they bring."""

import http.client
import json
import re
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from support.server import fetch

WRK_SCRIPT = """
local requests, at = {{}}, 0
function init()
    for _, path in ipairs({{ {paths} }}) do requests[#requests + 1] = wrk.format("GET", path) end
end
function request()
    at = at % #requests + 1
    return requests[at]
end
"""


@dataclass(frozen=True)
class Transfer:
    seconds: float
    cache: str


def curl(urls: Sequence[str], *options: str) -> list[Transfer]:
    """Fetches the URLs in turn over one connection, each to its last byte."""
    config = "".join(f'url = "{url}"\n' for url in urls)
    report = "%{stderr}%{time_total} %header{zarrgate-cache}\n"
    args = ["curl", "-sSg", "--noproxy", "*", "--fail", "--fail-early", "-w", report, "-K", "-", *options]
    done = subprocess.run(args, input=config, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"curl failed on {urls[0]} or after it: {done.stderr[-300:]}")
    lines = (line.partition(" ") for line in done.stderr.splitlines())
    return [Transfer(float(seconds), cache) for seconds, _, cache in lines]


def median_seconds(transfers: Iterable[Transfer], cache: str | None = None) -> float:
    """With `cache`, only the replies that came from that cache count, and there must be some."""
    return statistics.median(each.seconds for each in transfers if cache in (None, each.cache))


def wrk(url: str, paths: Sequence[str], seconds: int, scratch: Path, connections: int = 32) -> float:
    """Replies a second, going round `paths` under `url`."""
    script = scratch / "paths.lua"
    script.write_text(WRK_SCRIPT.format(paths=",".join(json.dumps(f"{urlsplit(url).path}/{path}") for path in paths)))
    output = subprocess.check_output(["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url], text=True)
    rate = re.search(r"Requests/sec:\s*([\d.]+)", output)
    if rate is None or "Non-2xx" in output:
        raise RuntimeError(f"wrk met errors:\n{output}")
    return float(rate[1])


def body(url: str, post: bytes | None = None) -> bytes:
    reply = fetch(url, body=post, headers={"Content-Type": "text/csv"} if post else None)
    if reply.status != 200:
        raise RuntimeError(f"{url} gave {reply.status}: {reply.text}")
    return reply.body


def body_over(connection: http.client.HTTPConnection, path: str) -> bytes:
    connection.request("GET", path)
    reply = connection.getresponse()
    content = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path} gave {reply.status}: {content[:500]!r}")
    return content


def arrow_column(stream: bytes, name: str = "SIS") -> NDArray[Any]:
    """A column of an Arrow reply, with NaN for null."""
    return np.asarray(pa.ipc.open_stream(stream).read_all()[name].to_numpy())
