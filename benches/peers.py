"""What people use today: kerchunk, Icechunk and a rechunked copy."""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe
from kerchunk.hdf import SingleHdf5ToZarr
from kerchunk.utils import refs_as_store

import sarah
from harness import Bench, timed


def apart[T](work: Callable[..., T], *args: object) -> T:
    """Runs `work` in a fresh interpreter, which shares no cache and no lock with ours."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def _scan(path: str) -> Any:
    # Over HTTP the times are inlined, which spares kerchunk a second visit to each file.
    return SingleHdf5ToZarr(path, inline_threshold=5000 if path.startswith("http:") else 300).translate()


def _index(paths: Sequence[str], out: Path) -> None:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        singles = list(pool.map(_scan, paths, chunksize=4))
    protocol = "http" if paths[0].startswith("http:") else "file"
    combined = MultiZarrToZarr(singles, concat_dims=["time"], identical_dims=["lat", "lon"], remote_protocol=protocol)
    refs_to_dataframe(combined.translate(), str(out))


def kerchunk_index_seconds(paths: Sequence[str], out: Path) -> float:
    """Writes a stock Parquet index with a process for each core. Run it `apart`; imports do not count."""
    warnings.simplefilter("ignore")
    return timed(lambda: _index(paths, out))[0]


def kerchunk_index(bench: Bench, kind: str) -> Path:
    paths = [str(path) for path in sorted(bench.archive(kind).iterdir())]
    return bench.cached(f"{kind}.parq", lambda out: apart(kerchunk_index_seconds, paths, out))


def open_kerchunk(index: Path) -> xr.Dataset:
    """Opens lazily, which `engine="kerchunk"` does not do when dask is installed."""
    store = refs_as_store(str(index), remote_protocol="file")
    dataset: xr.Dataset = xr.open_zarr(store, chunks=None, zarr_format=2, consolidated=False)
    return dataset


def rechunked_copy(bench: Bench) -> Path:
    """`sarah-long` as a local Zarr store of time-contiguous 2 by 2 chunks, with zarr-python's default codec."""

    def make(out: Path) -> None:
        values = sarah.long_values(bench).transpose(2, 0, 1)
        coords = open_kerchunk(kerchunk_index(bench, sarah.LONG)).drop_encoding().coords
        copy = xr.Dataset({"SIS": (("time", "lat", "lon"), values, {"_FillValue": sarah.FILL})}, coords)
        copy.to_zarr(out, encoding={"SIS": {"chunks": (len(values), 2, 2)}}, consolidated=False)

    return bench.cached(f"{sarah.LONG}-2x2.zarr", make)
