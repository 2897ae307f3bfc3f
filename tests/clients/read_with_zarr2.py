"""Prints one variable of a store as JSON, read by xarray on zarr 2. Any warning is an error."""

import json
import sys
import warnings

import xarray as xr
import zarr

assert zarr.__version__.startswith("2.18")

url, *names = sys.argv[1:]
with warnings.catch_warnings(action="error"):
    dataset = xr.open_zarr(url).load()
print(json.dumps({name: dataset[name].values.tolist() for name in names}))
