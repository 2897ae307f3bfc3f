"""Tiny archives with the shapes that trip up other indexers. Each function writes one into a folder."""

import h5py
import netCDF4
import numpy as np

from support.archives import CLASSIC, DIMS, field, hdf5, netcdf, periods, put, put_hdf5, ramp, timed

CASES = []


def case(write):
    CASES.append(write)
    return write


@case
def packing_per_file(out):
    for (path, steps), (scale, offset) in zip(periods(out, [4, 4]), [(0.1, 0.0), (0.01, 100.0)], strict=True):
        with netcdf(path, steps, (1, 1)) as nc:
            put(nc, "v", ramp((4, 1, 1), dtype="i2"), attrs={"scale_factor": scale, "add_offset": offset})


@case
def packing_and_fill_per_file(out):
    """The stored 1 is missing only in the first file, and 2 only in the second."""
    for (path, steps), (scale, fill) in zip(periods(out, [4, 4]), [(0.1, 1), (0.01, 2)], strict=True):
        with netcdf(path, steps, (1, 1)) as nc:
            packing = {"scale_factor": scale, "add_offset": 100.0 * fill}
            put(nc, "v", ramp((4, 1, 1), dtype="i2"), attrs=packing, chunksizes=(4, 1, 1), fill_value=fill)


@case
def type_per_file(out):
    for (path, steps), dtype in zip(periods(out, [2, 2, 2, 2]), ["u1", "i4", "f4", "f8"], strict=True):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps, dtype=dtype) + np.array(0.1).astype(dtype))


@case
def partial_chunk_mid_series(out):
    for path, steps in periods(out, [365, 366]):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps), chunksizes=(31, 2, 2), zlib=True)


@case
def time_chunk_per_year(out):
    for path, steps in periods(out, [365, 366, 365]):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps), chunksizes=(len(steps), 3, 4), zlib=True)


@case
def epoch_per_file(out):
    """Every file stores the same times and bounds, against an epoch of its own."""
    for month, (path, steps) in enumerate(periods(out, [1, 1, 1]), start=1):
        with netcdf(path, [0], units=f"days since 2003-{month:02}-16", calendar="360_day") as nc:
            nc["time"].bounds = "time_bnds"
            put(nc, "time_bnds", [[-15.0, 15.0]], ("time", "bnds"))
            put(nc, "v", field(steps))


@case
def time_unit_per_file(out):
    units = ["days since 2003-01-01", "hours since 2003-01-03 00:30", "seconds since 2003-01-04 00:00:01"]
    for (path, steps), unit in zip(periods(out, [2, 2, 2]), units, strict=True):
        with netcdf(path, [0, 1], units=unit) as nc:
            put(nc, "v", field(steps))


@case
def microseconds_since_an_epoch_per_file(out):
    for path, steps in periods(out, [3, 3]):
        with netcdf(
            path,
            1_000_000 * np.array([0, 1000, 86_399_000]),
            units=f"microseconds since {1960 + 20 * steps.start}-01-01",
        ) as nc:
            put(nc, "v", field(steps))


@case
def a_file_with_no_steps(out):
    for path, steps in periods(out, [2, 0, 3]):
        with netcdf(path, steps, unlimited=True) as nc:
            put(nc, "v", field(steps), zlib=True)


@case
def missing_values_marked_in_three_ways(out):
    marks = [(np.nan, {}), (-999, {"fill_value": -999}), (1e20, {"attrs": {"missing_value": np.float32(1e20)}})]
    for (path, steps), (mark, options) in zip(periods(out, [5, 5, 5]), marks, strict=True):
        with netcdf(path, steps) as nc:
            put(nc, "v", np.where(field(steps) % 5, field(steps), np.float32(mark)), **options)


@case
def unsigned_in_one_file(out):
    for (path, steps), attrs in zip(periods(out, [2, 2]), [{"_Unsigned": "true"}, {}], strict=True):
        with netcdf(path, steps, format=CLASSIC) as nc:
            put(nc, "v", -field(steps, dtype="i1"), attrs=attrs)


@case
def more_steps_than_one_tile_holds(out):
    for path, steps in periods(out, [5000, 9000, 3000]):
        with netcdf(path, steps, (2, 3)) as nc:
            put(nc, "v", field(steps, (2, 3), ">f4"), chunksizes=(2900, 1, 2), zlib=True, endian="big")


@case
def oversized_time_chunk(out):
    for path, steps in periods(out, [5, 5]):
        with netcdf(path, np.array(steps, "i8"), unlimited=True, chunksizes=(512,)) as nc:
            put(nc, "v", field(steps))


@case
def oversized_time_chunk_deflated(out):
    for path, steps in periods(out, [30, 30]):
        with netcdf(path, np.array(steps, "i8"), unlimited=True, chunksizes=(1024,), zlib=True) as nc:
            put(nc, "v", field(steps), chunksizes=(1024, 3, 4), zlib=True)


@case
def checksum_before_shuffle(out):
    """Shuffle gets 8n + 4 bytes, which numcodecs refuses."""
    for path, steps in periods(out, [4, 4]):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps, dtype="f8") / 7, chunksizes=(2, 3, 4), fletcher32=True, shuffle=True, zlib=True)


@case
def chunk_filter_mask(out):
    """One chunk skips both filters, and one skips deflate."""
    values = field(range(4))
    with hdf5(out / "00.nc", range(4)) as h5:
        dataset = put_hdf5(h5, "v", -values, chunks=(1, 3, 4), shuffle=True, compression="gzip")
        dataset[0], dataset[3] = values[0], values[3]
        shuffled = values[2].view("u1").reshape(-1, values.itemsize).T
        dataset.id.write_direct_chunk((1, 0, 0), values[1].tobytes(), filter_mask=0b11)
        dataset.id.write_direct_chunk((2, 0, 0), shuffled.tobytes(), filter_mask=0b10)


@case
def zero_is_not_missing(out):
    """HDF5's fill is 0 and there is no _FillValue."""
    with hdf5(out / "00.nc", range(2)) as h5:
        h5.create_dataset("height", data=np.float64(0), fillvalue=0.0)
        put_hdf5(h5, "v", ramp((2, 3, 4)), fillvalue=0.0)


@case
def classic_record_fill(out):
    for path, steps in periods(out, [3, 3]):
        with netcdf(path, steps, unlimited=True, format=CLASSIC) as nc:
            put(nc, "v", np.where(field(steps) % 5, field(steps), np.float32(1e37)), fill_value=np.float32(1e37))


@case
def classic_record_padding(out):
    """A record of 6 bytes is padded to 8 ahead of the next variable's."""
    for path, steps in periods(out, [4, 3]):
        with netcdf(path, steps, (1, 3), unlimited=True, format=CLASSIC) as nc:
            put(nc, "count", field(steps, (1, 3), "i2"))
            put(nc, "v", field(steps, (1, 3)) + 0.5)


@case
def classic_lone_record_variable(out):
    """With no other record variable, 6 bytes stay unpadded."""
    with netCDF4.Dataset(out / "00.nc", "w", format=CLASSIC) as nc:
        nc.createDimension("record", None)
        put(nc, "v", ramp((5, 3), dtype="i2"), ("record", "x"))


@case
def classic_scalar(out):
    with netcdf(out / "00.nc", range(2), format=CLASSIC) as nc:
        put(nc, "height", 2.5, ())
        put(nc, "v", field(range(2)))


@case
def every_file_format(out):
    formats = [CLASSIC, "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]
    for (path, steps), format in zip(periods(out, [3, 4, 1, 2, 3]), formats, strict=True):
        with netcdf(path, steps, unlimited=True, format=format) as nc:
            put(nc, "v", field(steps), **({"chunksizes": (2, 3, 4), "zlib": True} if format == "NETCDF4" else {}))


@case
def cdf5_types(out):
    with netcdf(out / "00.nc", range(2), format="NETCDF3_64BIT_DATA") as nc:
        for dtype in ["u1", "u2", "u4", "i8", "u8"]:
            put(nc, dtype, np.iinfo(dtype).max - 5 - field(range(2), dtype=dtype))


@case
def never_written(out):
    for path, steps in periods(out, [3, 3]):
        values = field(steps, (4, 4))
        with netcdf(path, steps, (4, 4)) as nc:
            crs = nc.createVariable("crs", "i4")
            crs.setncatts({"grid_mapping_name": "latitude_longitude", "earth_radius": 6371e3})
            nc.createVariable("contiguous", "f4", DIMS)
            variable = nc.createVariable("v", "f4", DIMS, chunksizes=(1, 2, 2), fill_value=-999.0)
            variable.grid_mapping = "crs"
            variable[0, 2:, :2] = values[0, 2:, :2]
            variable[2] = values[2]


@case
def dimension_without_coordinate(out):
    for path, steps in periods(out, [2, 2]):
        with netcdf(path, steps) as nc:
            put(nc, "v", np.stack([field(steps), -field(steps)], axis=1), ("time", "band", "lat", "lon"))


@case
def time_is_the_last_dimension(out):
    for path, steps in periods(out, [3, 4]):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps).T, DIMS[::-1], chunksizes=(3, 2, 2), zlib=True)


@case
def compact_layout(out):
    for path, steps in periods(out, [2, 2]):
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_layout(h5py.h5d.COMPACT)
        with hdf5(path, steps) as h5:
            put_hdf5(h5, "v", field(steps), dcpl=properties)


@case
def empty_dimension(out):
    with netcdf(out / "00.nc", range(2)) as nc:
        nc.createDimension("event", 0)
        nc.createVariable("magnitude", "f4", ("event",))
        put(nc, "v", field(range(2)))


@case
def filters_per_file(out):
    filters = [{"zlib": True, "shuffle": True}, {"zlib": True, "shuffle": False}, {}, {"fletcher32": True}]
    for (path, steps), storage in zip(periods(out, [4] * 4), filters, strict=True):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps), chunksizes=(2, 3, 4), **storage)


@case
def finite_maxshape(out):
    """Fixed-array and implicit chunk indexes are laid out by the largest shape, not the present one."""
    storage = {"chunks": (2, 2, 2), "maxshape": (8, 9, 12)}
    for path, steps in periods(out, [4, 4]):
        values = field(steps, (5, 6))
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        with hdf5(path, steps, (5, 6), libver="latest") as h5:
            put_hdf5(h5, "fixed_array", values, **storage)
            put_hdf5(h5, "fixed_array_deflated", values, compression="gzip", **storage)
            put_hdf5(h5, "implicit", values, dcpl=early, **storage)


@case
def names_out_of_order(out):
    for (_, steps), name in zip(periods(out, [2, 3, 2]), ["c", "a", "b"], strict=True):
        with netcdf(out / f"{name}.nc", steps) as nc:
            put(nc, "v", field(steps))


@case
def variable_absent_from_a_file(out):
    for number, (path, steps) in enumerate(periods(out, [2, 3, 2])):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps))
            if number != 1:
                put(nc, "extra", -field(steps))
            if number != 0:
                put(nc, "whole_numbers", field(steps, dtype="i2"))


@case
def file_per_variable(out):
    for path, steps in periods(out, [2, 3]):
        for name, sign in [("u", 1), ("v", -1)]:
            with netcdf(path.with_stem(f"{name}_{path.stem}"), steps) as nc:
                put(nc, name, sign * field(steps))


@case
def map_differs_in_last_file(out):
    """`ice` and `height` gain the time dimension, and `land` stays static."""
    for number, (path, steps) in enumerate(periods(out, [2, 1, 3])):
        with netcdf(path, steps) as nc:
            put(nc, "v", field(steps))
            put(nc, "land", ramp((3, 4)), DIMS[1:], zlib=number == 1)
            put(nc, "ice", ramp((3, 4), 100 * (number == 2)), DIMS[1:])
            put(nc, "height", 2.0 + number, ())


@case
def shared_boundary_step(out):
    for number, times in enumerate([range(4), range(3, 7)]):
        with netcdf(out / f"{number}.nc", times) as nc:
            put(nc, "v", field(times) + 1000 * number)


@case
def text_along_time(out):
    for path, steps in periods(out, [2, 3]):
        with netcdf(path, steps) as nc:
            put(nc, "note", np.array([f"étape {step}" * step for step in steps], object), ("time",))
            put(nc, "code", np.array([list(f"c{step:02}") for step in steps], "S1"), ("time", "letters"))
            put(nc, "v", field(steps))


@case
def like_sarah(out):
    """Three chunk shapes, an enormous time chunk, bounds and a flag for each step."""
    rng = np.random.default_rng(1)
    for day, chunks in enumerate([(1, 4, 5), (1, 1, 10), (1, 1, 10), (1, 8, 10)]):
        days = 6209 + day + np.arange(48) / 48
        options = {"unlimited": True, "chunksizes": (524_288,), "zlib": True, "format": "NETCDF4_CLASSIC"}
        with netcdf(out / f"SISin{day}.nc", days, (8, 10), units="days since 1983-01-01 00:00:00", **options) as nc:
            nc["lat"].bounds = "lat_bnds"
            put(nc, "lat_bnds", nc["lat"][:][:, None] + [-0.25, 0.25], ("lat", "bnds"))
            put(nc, "record_status", rng.integers(0, 2, 48, "i1"), ("time",))
            values = rng.integers(0, 1000, (48, 8, 10), "i2")
            values[20] = -999
            put(nc, "SIS", values, chunksizes=chunks, zlib=True, shuffle=day == 3, fill_value=-999)


@case
def like_gridmet(out):
    """The time is called `day`, its chunk divides no year, and latitude descends."""
    for path, steps in periods(out, [365, 366, 365]):
        grid = {"lat": 49.4 - np.arange(5) / 24, "lon": -124.7666666 + np.arange(6) / 24}
        with netcdf(path, np.array(steps, "f8"), dim="day", calendar="gregorian", **grid) as nc:
            values = field(steps, (5, 6), "u2") % 1200
            values[:, :2, :2] = 32767
            storage = {"chunksizes": (61, 3, 4), "zlib": True, "fill_value": 32767}
            put(nc, "bi", values, ("day", "lat", "lon"), {"scale_factor": 0.1, "add_offset": 0.0}, **storage)


@case
def like_era5(out):
    """NetCDF-3, with a packing and an epoch for each file, and longitude from 0 to 360."""
    rng = np.random.default_rng(2)
    grid = {"lat": np.linspace(90, -90, 7, dtype="f4"), "lon": np.arange(0, 360, 30, dtype="f4")}
    for day in range(1, 4):
        options = {"units": f"hours since 2000-01-0{day}", "unlimited": True, "format": "NETCDF3_64BIT_OFFSET"}
        with netcdf(out / f"{day}.nc", range(24), **grid, **options) as nc:
            packing = {"scale_factor": 0.0006 + day / 1e5, "add_offset": 270.0 + 3 * day}
            put(nc, "t2m", rng.integers(-32000, 32000, (24, 7, 12), "i2"), attrs=packing, fill_value=-32767)


@case
def like_wrf(out):
    """One step a file on a curvilinear grid, whose x and y are declared but never written."""
    for path, steps in periods(out, [1, 1, 1]):
        with timed(path, np.array(steps, "f8"), units="hours since 2022-12-31 12:00:00") as nc:
            put(nc, "lat", ramp((3, 4), -35), ("y", "x"), {"units": "degrees_north"}, zlib=True)
            put(nc, "lon", ramp((4, 3), -65).T, ("y", "x"), {"units": "degrees_east"}, zlib=True)
            for name in "yx":
                nc.createVariable(name, "f4", (name,))
            nc.createVariable("Lambert_Conformal", "f4", ()).grid_mapping_name = "lambert_conformal_conic"
            put(nc, "T2", field(steps), ("time", "y", "x"), {"coordinates": "lat lon"}, zlib=True)
