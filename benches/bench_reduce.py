"""Statistics per pixel.

Each side starts cold, opens the archive and computes one map. zarrgate runs `export --reduce` as a whole process,
indexing included. xarray runs in process, on Dask threads, with the chunks of the files; for a percentile it must join
them along time. `hrrr` is a Zarr store an hour, in float16. The maps are compared afterwards.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from harness import Bench, timed


def with_xarray(folder: Path, name: str, op: str) -> xr.DataArray:
    stores = sorted(folder.glob("*.zarr"))
    paths, engine = (stores, "zarr") if stores else (sorted(folder.glob("*.nc")), "netcdf4")
    with xr.open_mfdataset(
        paths,
        engine=engine,
        chunks={},
        combine="nested",
        concat_dim="time",
        data_vars=[name],
        coords="minimal",
        compat="override",
        join="override",
        backend_kwargs={"consolidated": False} if stores else {},
    ) as dataset:
        values = dataset[name]
        result = values.mean("time") if op == "mean" else values.chunk(time=-1).quantile(0.95, "time")
        return result.compute(scheduler="threads")


def with_zarrgate(bench: Bench, kind: str, op: str, out: Path) -> float:
    return bench.zarrgate("export", bench.source(kind), out, "--reduce", f"op={op}", "--overwrite").seconds


def run(bench: Bench) -> None:
    for kind, op, label, target in [
        ("sarah", "p95", "95th percentile", 5),
        ("hrrr", "p95", "95th percentile", 5),
        ("sarah", "mean", "Mean", None),
    ]:
        name, out = bench.spec(kind).variable, bench.scratch / "map.nc"
        measure: Callable[[], float] = partial(with_zarrgate, bench, kind, op, out)
        ours = bench.median_of(measure)
        theirs, want = timed(partial(with_xarray, bench.archive(kind), name, op))
        # xarray interpolates and sums in the precision of the unpacked values.
        np.testing.assert_allclose(xr.load_dataset(out)[name], want, rtol=2e-3 if kind == "hrrr" else 1e-5)
        bench.compare(f"{label} of `{kind}`", ours, "xarray with Dask", theirs, faster=target)
