"""SeaweedFS on loopback, as a real S3 server."""

import json
import shutil
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from obstore.store import S3Store

from support.remote_nginx import free_ports, listening

WEED = shutil.which("weed")
KEY_ID = "test-key-id-4f1c"
SECRET = "test-secret-9b7e"

# Anyone may read under `open`; the rest needs the keys.
BUCKET = "archive"
IDENTITIES = [
    {"name": "anonymous", "actions": [f"Read:{BUCKET}/open/*", f"List:{BUCKET}"]},
    {
        "name": "owner",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
]


def aws_environment(endpoint: str, keys: bool = False) -> dict[str, str]:
    secrets = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET} if keys else {}
    return {"AWS_ENDPOINT": endpoint, **secrets}


@dataclass(frozen=True)
class S3:
    url: str

    def store(self) -> S3Store:
        return S3Store(
            BUCKET,
            endpoint=self.url,
            region="us-east-1",
            access_key_id=KEY_ID,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
        )

    def upload(self, folder: Path, prefix: str) -> str:
        """Copies a folder's files, and gives their place as an s3:// URL."""
        store = self.store()
        files = [path for path in folder.rglob("*") if path.is_file()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: store.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes()), files))
        return f"s3://{BUCKET}/{prefix}"


def _port_pairs(count: int) -> list[int]:
    """Free ports for HTTP and gRPC in turn. Parts of SeaweedFS assume that the second is 10,000 above the first."""
    ports: list[int] = []
    while len(ports) < 2 * count:
        (grpc,) = free_ports(1)
        pair = [grpc - 10_000, grpc]
        with suppress(OSError), socket.create_server(("127.0.0.1", pair[0])):
            ports += pair if set(pair).isdisjoint(ports) else []
    return ports


@contextmanager
def seaweedfs() -> Iterator[S3]:
    if WEED is None:
        raise RuntimeError("SeaweedFS (`weed`) is not on PATH")
    listeners = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = _port_pairs(len(listeners) // 2)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
        options = {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            **dict(zip(listeners, ports, strict=True)),
            "dir": folder,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "master.raftHashicorp": "true",  # Elects its one master sooner.
            "master.electionTimeout": "500ms",
            "volume.max": 64,
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [WEED, "server", *(f"-{name}={value}" for name, value in options.items())]
        try:
            with listening(command, ports[0], Path(folder)) as url:
                yield S3(url)
        finally:
            # No option moves these sockets, which are named after our ports.
            for listener, port in zip(listeners, ports, strict=True):
                Path(f"/tmp/seaweedfs-{listener.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
