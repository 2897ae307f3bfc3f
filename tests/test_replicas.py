"""Three replicas behind docker/nginx.conf, and the Kubernetes Job that shares one export."""

import collections
import contextlib
import itertools
import shutil
from dataclasses import dataclass

import distributed
import numpy as np
import pytest
import xarray as xr
import yaml

from support.days import series_values, stored, write_day
from support.remote_nginx import NGINX, free_ports, listening
from support.server import ROOT, Server, fetch, run, serve

SHAPE = (80, 160)


@dataclass
class Cluster:
    dataset: str
    replicas: dict[str, Server]

    def replica_for(self, path: str) -> str:
        reply = fetch(f"{self.dataset}/{path}")
        assert reply.status == 200, reply.text
        return reply.headers["Zarrgate-Replica"].split(", ")[-1]

    def kill(self, address: str) -> None:
        self.replicas[address].process.kill()
        self.replicas[address].process.wait()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for day in range(6):
        write_day(folder, day, shape=SHAPE, chunks=(2, 10, 10))
    return folder


def proxy(folder, addresses):
    """Runs the shipped configuration, with nothing changed but its addresses."""
    (port,) = free_ports(1)
    site = (ROOT / "docker/nginx.conf").read_text().replace("listen 8080", f"listen 127.0.0.1:{port}")
    for number, address in enumerate(addresses):
        site = site.replace(f"zarrgate-{number}:8080", address)
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    return listening([NGINX, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"], port, folder)


@pytest.fixture
def cluster(archive, tmp_path):
    if not NGINX:
        pytest.skip("nginx is not installed")
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve(f"d={archive}")) for _ in range(3)]
        replicas = {server.url.removeprefix("http://"): server for server in servers}
        yield Cluster(stack.enter_context(proxy(tmp_path, replicas)) + "/datasets/d", replicas)


def series(lat, lon):
    return f"series?var=v&lat={lat}&lon={lon}"


def test_replicas_agree_on_versions_and_etags(cluster):
    for path in ["zarr/zarr.json", "zarr/v/c/0/0/0", series(5, 5)]:
        replies = [fetch(f"{replica.dataset()}/{path}") for replica in cluster.replicas.values()]
        assert len({(reply.status, reply.headers["ETag"], reply.body) for reply in replies}) == 1
    assert len({fetch(replica.dataset()).json()["version"] for replica in cluster.replicas.values()}) == 1


def test_each_replica_caches_its_own_regions(cluster):
    owners = {}
    for lat, lon in itertools.product(range(0, 80, 10), range(0, 160, 10)):
        owners[lat, lon] = cluster.replica_for(series(lat + 1, lon + 1))
        assert cluster.replica_for(series(lat + 7.9, lon + 8)) == owners[lat, lon]
    assert set(owners.values()) == set(cluster.replicas)
    for (lat, lon), owner in owners.items():
        for address, replica in cluster.replicas.items():
            cache = fetch(f"{replica.dataset()}/{series(lat + 1, lon + 1)}").headers["Zarrgate-Cache"]
            assert (cache != "source") == (address == owner)


def test_a_place_in_a_rechunked_view_has_one_replica(cluster):
    view, owners = "rechunk/time=8,lat=10,lon=10", collections.Counter()
    for row, column in itertools.product(range(8), range(8)):
        paths = [f"{view}/zarr/v/c/{step}/{row}/{column}" for step in range(3)] + [f"{view}/zarr2/v/0.{row}.{column}"]
        (owner,) = set(map(cluster.replica_for, paths))
        owners[owner] += 1
    assert set(owners) == set(cluster.replicas)


def test_the_timeseries_view_is_shared_out_in_squares_of_chunks(cluster):
    def owner(row, column):
        # The key is all that matters here, and most of these chunks lie outside the grid.
        return fetch(f"{cluster.dataset}/rechunk/timeseries/zarr/v/c/0/{row}/{column}").headers["Zarrgate-Replica"]

    corners = list(itertools.product(range(0, 800, 100), repeat=2))
    assert all(owner(row, column) == owner(row + 99, column + 7) for row, column in corners)
    assert {owner(*corner) for corner in corners} == set(cluster.replicas)


def test_only_a_lost_replicas_regions_move(cluster, archive):
    points, expected = list(itertools.product(range(5, 80, 10), range(5, 160, 20))), stored(archive)
    before = {point: cluster.replica_for(series(*point)) for point in points}
    lost = before[points[0]]
    cluster.kill(lost)
    for (lat, lon), owner in before.items():
        assert series_values(f"{cluster.dataset}/{series(lat, lon)}") == expected[:, lat, lon].tolist()
        assert (cluster.replica_for(series(lat, lon)) == owner) == (owner != lost)


def test_a_dask_cluster_reads_right_values_while_a_replica_is_killed(cluster, archive):
    view = "rechunk/time=-1,lat=10,lon=10/zarr"
    victim = cluster.replica_for(f"{view}/v/c/0/7/15")
    blocks = xr.open_zarr(f"{cluster.dataset}/{view}")["v"].data.to_delayed()
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=4, host="127.0.0.1", dashboard_address=None) as dask,
        distributed.Client(dask) as client,
    ):
        # nginx repeats a request on another replica unless part of the reply has gone out; then the task is retried.
        first, last = blocks.ravel()[:-16].tolist(), blocks.ravel()[-16:].tolist()
        futures = client.compute(first, retries=2)
        next(distributed.as_completed(futures))
        cluster.kill(victim)
        results = client.gather(futures + client.compute(last, retries=2))
    rows = [results[start : start + 16] for start in range(0, len(results), 16)]
    np.testing.assert_array_equal(np.block(rows), stored(archive))


def test_the_proxy_hides_metrics(cluster):
    assert fetch(cluster.dataset.replace("/datasets/d", "/metrics")).status == 403


def test_warmed_tiles_can_be_copied_to_another_replica(archive, tmp_path):
    run("warm", archive, "--cache-dir", tmp_path / "first")
    shutil.copytree(tmp_path / "first/warm", tmp_path / "second/warm")
    with serve(f"d={archive}", "--cache-dir", tmp_path / "second", "--max-decode", "1B") as server:
        assert series_values(f"{server.dataset()}/{series(33, 77)}") == stored(archive)[:, 33, 77].tolist()


def test_the_pods_of_the_export_job_write_one_whole_store(archive, tmp_path):
    job = yaml.safe_load((ROOT / "docker/kubernetes/export-job.yaml").read_text())["spec"]
    run("index", archive, "-o", tmp_path / "archive.parq")
    arguments = job["template"]["spec"]["containers"][0]["args"]
    arguments = [each.replace("/data/", f"{tmp_path}/").replace("/export/", f"{tmp_path}/") for each in arguments]
    for index in range(job["completions"]):
        run(*[each.replace("$(PART)", str(index)) for each in arguments], "--allow", archive)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "archive.zarr", chunks=None)["v"], stored(archive))
