"""nginx on loopback, as a real web server to read from and as the benchmarks' limit for sending bytes."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")

CONFIG = """
daemon off;
{user}
worker_processes auto;
{open_files}
pid nginx.pid;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 100000000;
    open_file_cache {open_file_cache};
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{port} reuseport backlog=4096; root "{root}"; }}
}}
"""


def free_ports(count: int) -> list[int]:
    """Ports for servers that cannot pick their own."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def listening(command: list[str], port: int, folder: Path) -> Iterator[str]:
    """Runs a server in `folder` and yields its URL once it accepts connections on `port`."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 90
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def nginx(root: Path, files_change: bool = True) -> Iterator[str]:
    """Serves `root` and yields its URL. Where files never change, nginx keeps them open, which is faster."""
    if NGINX is None:
        raise RuntimeError("nginx is not installed")
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        config = CONFIG.format(
            # Started by root, the workers would become `nobody`, who cannot read private temporary folders.
            user="user root;" if os.geteuid() == 0 else "",
            open_file_cache="off" if files_change else "max=12000 inactive=10m",
            open_files="" if files_change else "worker_rlimit_nofile 16384;",
            port=port,
            root=root.resolve(),
        )
        Path(folder, "nginx.conf").write_text(config)
        with listening([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port, Path(folder)) as url:
            yield url
