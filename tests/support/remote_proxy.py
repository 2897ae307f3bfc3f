"""A loopback HTTP proxy that records requests, and adds delay, throttling and faults."""

import asyncio
import math
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

type Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

PIECE_BYTES = 50_000


@dataclass
class Message:
    """A request or a reply. Header names are in lower case."""

    line: str
    headers: dict[str, str]
    body: bytes = b""

    @property
    def method(self) -> str:
        return self.line.split()[0]

    @property
    def target(self) -> str:
        return self.line.split()[1]

    def head(self) -> bytes:
        return "\r\n".join([self.line, *(f"{name}: {value}" for name, value in self.headers.items()), "", ""]).encode()


@dataclass
class Fault:
    """What happens to the first `times` requests whose request line holds `match`."""

    match: str = "GET "
    times: float = math.inf
    # Answers with this status in the upstream's place. `{target}` in a header stands for the request's path and query.
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    ignore_header: str = ""
    hide_header: str = ""
    # After half of the body: hang up, fall silent, or end as if that were all.
    halfway: Literal["close", "stall", "end"] | None = None


@dataclass
class Proxy:
    upstream_port: int
    delay_seconds: float = 0
    bytes_per_second: float | None = None
    url: str = ""
    faults: list[Fault] = field(default_factory=list)
    requests: list[Message] = field(default_factory=list)
    body_bytes: int = 0
    in_flight: int = 0
    most_in_flight: int = 0

    def gets(self) -> list[Message]:
        return [request for request in self.requests if request.method == "GET"]

    def forget(self) -> None:
        self.requests.clear()
        self.body_bytes = self.most_in_flight = 0

    def _fault_for(self, request: Message) -> Fault:
        fault = next((each for each in self.faults if each.times > 0 and each.match in request.line), Fault())
        fault.times -= 1
        return fault

    async def _reply_to(self, request: Message, fault: Fault, upstream: Stream) -> Message:
        self.requests.append(request)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(self.delay_seconds)
        self.in_flight -= 1
        if fault.status is not None:
            headers = {name: value.format(target=request.target) for name, value in fault.headers.items()}
            body = b"" if request.method == "HEAD" else fault.body
            return Message(f"HTTP/1.1 {fault.status} Injected", headers | {"content-length": str(len(body))}, body)
        kept = {name: value for name, value in request.headers.items() if name != fault.ignore_header}
        upstream[1].write(Message(request.line, kept).head() + request.body)
        reply = await _read(upstream[0], has_body=request.method != "HEAD")
        reply.headers.pop(fault.hide_header, None)
        return reply

    async def _send(self, reply: Message, fault: Fault, client: Stream) -> None:
        reader, writer = client
        body = reply.body[: len(reply.body) // 2] if fault.halfway else reply.body
        if fault.halfway == "end":
            reply.headers["content-length"] = str(len(body))
        self.body_bytes += len(body)
        if self.bytes_per_second is None:
            writer.write(reply.head() + body)
        else:
            writer.write(reply.head())
            for start in range(0, len(body), PIECE_BYTES):
                piece = body[start : start + PIECE_BYTES]
                await asyncio.sleep(len(piece) / self.bytes_per_second)
                writer.write(piece)
        await writer.drain()
        if fault.halfway == "stall":
            await reader.read()
        if fault.halfway in ("close", "stall"):
            raise ConnectionAbortedError

    async def relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one client connection over one upstream connection."""
        upstream = await asyncio.open_connection("127.0.0.1", self.upstream_port)
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                request = await _read(reader, has_body=True)
                fault = self._fault_for(request)
                await self._send(await self._reply_to(request, fault, upstream), fault, (reader, writer))
        upstream[1].close()
        writer.close()


async def _read(reader: asyncio.StreamReader, has_body: bool) -> Message:
    line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    message = Message(line, {name.lower(): value.strip() for name, value in (each.split(":", 1) for each in fields)})
    if has_body and message.headers.pop("transfer-encoding", "") == "chunked":
        while size := int(await reader.readline(), 16):
            message.body += (await reader.readexactly(size + 2))[:-2]
        await reader.readline()
        message.headers["content-length"] = str(len(message.body))
    elif has_body:
        message.body = await reader.readexactly(int(message.headers.get("content-length", 0)))
    return message


@contextmanager
def proxy(upstream: str, delay_seconds: float = 0, tls: ssl.SSLContext | None = None) -> Iterator[Proxy]:
    """Runs a proxy in front of the loopback server at the URL `upstream`."""
    state = Proxy(urlsplit(upstream).port or 80, delay_seconds)
    stop = asyncio.Event()
    with asyncio.Runner() as runner:
        server = runner.run(asyncio.start_server(state.relay, "127.0.0.1", 0, backlog=4096, ssl=tls))
        state.url = f"http{'s' if tls else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_until_complete, args=(stop.wait(),))
        thread.start()
        try:
            yield state
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            server.close()
