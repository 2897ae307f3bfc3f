"""Kerchunk indexes that zarrgate did not write: from the stock tools, and spelled out by hand."""

import base64
import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
import zarr

INLINE_BYTES = 33


def stock(folder, inline_bytes=INLINE_BYTES, **options):
    """The references that kerchunk's users make today."""
    from kerchunk.combine import MultiZarrToZarr

    options = {"concat_dims": ["time"], "identical_dims": ["lat", "lon"], "remote_protocol": "file", **options}
    # The default would inline every chunk of these tiny files.
    options["inline_threshold"] = inline_bytes
    with warnings.catch_warnings(action="ignore"):
        return MultiZarrToZarr(
            [stock_single(path, inline_bytes) for path in sorted(folder.glob("*.nc"))], **options
        ).translate()


def stock_single(path, inline_bytes=INLINE_BYTES):
    from kerchunk.hdf import SingleHdf5ToZarr
    from kerchunk.netCDF3 import NetCDF3ToZarr

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        if file.read(3) == b"CDF":
            return NetCDF3ToZarr(str(path), inline_threshold=0).translate()
        return SingleHdf5ToZarr(file, str(path), inline_threshold=inline_bytes).translate()


def write_json(path, references):
    path.write_text(json.dumps(references))
    return path


def write_stock_parquet(path, references, record_size=5, engine="fastparquet"):
    from fsspec.implementations.reference import LazyReferenceMapper

    with warnings.catch_warnings(action="ignore"):
        mapper = LazyReferenceMapper.create(str(path), record_size=record_size, engine=engine)
        for key, value in sorted(references.get("refs", references).items()):
            mapper[key] = value
        mapper.flush()
    return path


def open_with_fsspec(index, **options):
    """An index as stock fsspec and xarray read it."""
    import fsspec

    with warnings.catch_warnings(action="ignore"):
        files = fsspec.filesystem("reference", fo=str(index), remote_protocol="file", asynchronous=True)
        store = zarr.storage.FsspecStore(files, read_only=True, path="")
        return xr.open_zarr(store, consolidated=False, zarr_format=2, chunks=None, **options).load()


def array_metadata(name, shape, chunks, dtype="<i4", dims=None, attrs=None, **fields):
    """The two Zarr v2 documents of an array."""
    dims = [f"{name.rsplit('/')[-1]}_{axis}" for axis in range(len(shape))] if dims is None else dims
    defaults = {"zarr_format": 2, "order": "C", "compressor": None, "filters": None, "fill_value": None}
    return {
        ".zgroup": {"zarr_format": 2},
        f"{name}/.zarray": {"shape": list(shape), "chunks": list(chunks), "dtype": dtype, **defaults, **fields},
        f"{name}/.zattrs": {"_ARRAY_DIMENSIONS": list(dims), **(attrs or {})},
    }


def inline(data):
    return "base64:" + base64.b64encode(bytes(data)).decode()


def write_parquet(path, metadata, tables, record_size=4, **writer):
    """An index from `tables`, which maps a name such as `v/refs.0.parq` to its columns."""
    path.mkdir(parents=True)
    write_json(path / ".zmetadata", {"metadata": metadata, "record_size": record_size})
    for name, columns in tables.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path / name, **writer)
    return path


def write_blob(path, count=16):
    """A file of the int32 values 0, 1, 2 and so on, which is no NetCDF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.arange(count, dtype="<i4").tofile(path)
    return path
