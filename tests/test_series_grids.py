"""The nearest cell on grids that are not regular, and interpolation on those that are."""

import netCDF4
import numpy as np
import pyproj
import pytest
import xarray as xr

from support.archives import field, netcdf, periods, put, timed
from support.client import ask, refusal, series
from support.server import serve

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
SHAPE = (9, 12)
J, I = np.meshgrid(np.linspace(-1, 1, SHAPE[0]), np.linspace(-1, 1, SHAPE[1]), indexing="ij")  # noqa: E741
RNG = np.random.default_rng(0)
CENTRES = {
    "curvilinear": (-35 + 21 * J + 2 * I**2, -65 + 23 * I * (1 - 0.26 * J)),
    "date_line": (50 + 10 * J + 3 * I, (15 * I - 4 * J + 360) % 360 - 180),
    "polar": (90 - 20 * np.hypot(I, J), np.degrees(np.arctan2(J, I)) % 360),
    "unstructured": (np.degrees(np.arcsin(RNG.uniform(-1, 1, 300))), RNG.uniform(-180, 180, 300)),
    "stations": (RNG.uniform(40, 50, 12), RNG.uniform(0, 12, 12)),
}


def write_located(path, name):
    lat, lon = CENTRES[name]
    dims = ("y", "x") if lat.ndim == 2 else ("site",)
    with timed(path, range(3)) as file:
        # Some models give the centres of their cells in radians.
        if name == "unstructured":
            put(file, "clat", np.radians(lat), dims, {"standard_name": "latitude", "units": "radian"})
            put(file, "clon", np.radians(lon), dims, {"standard_name": "longitude", "units": "radian"})
        else:
            put(file, "clat", lat, dims, NORTH)
            put(file, "clon", lon, dims, EAST)
        if name == "stations":
            put(file, "site", np.array([f"S{number}" for number in range(12)], object), dims)
        if name == "curvilinear":
            for dim, axis, size in zip(dims, "YX", SHAPE, strict=True):
                standard_name = f"projection_{dim}_coordinate"
                put(file, dim, 3000.0 * np.arange(size), (dim,), {"axis": axis, "standard_name": standard_name})
        put(file, "v", field(range(3), lat.shape), ("time", *dims), {"coordinates": "clat clon"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grids")
    for name in CENTRES:
        write_located(folder / f"{name}.nc", name)
    with serve(*(f"{name}={folder / name}.nc" for name in CENTRES)) as server:
        yield server


def nearest(lat, lon, north, east):
    """The flat position of the centre at the least great-circle distance."""
    lat, lon, north, east = map(np.radians, (lat, lon, north, east))
    return (np.sin(lat) * np.sin(north) + np.cos(lat) * np.cos(north) * np.cos(lon - east)).argmax()


@pytest.mark.parametrize("name", CENTRES)
def test_the_true_nearest_cell_is_found(server, name):
    lat, lon = CENTRES[name]
    inner = (lat[1:-1, 1:-1], lon[1:-1, 1:-1]) if lat.ndim == 2 else (lat, lon)
    rng, spread = np.random.default_rng(1), 0.2 if name == "stations" else 2
    for cell in rng.integers(0, inner[0].size, 30):
        north = np.clip(inner[0].flat[cell] + rng.uniform(-spread, spread), -90, 90)
        east = (inner[1].flat[cell] + rng.uniform(-spread, spread)) % 360 - rng.choice([0, 360])
        got = series(server.dataset(name), lat=north, lon=east if east >= -180 else east + 360)
        np.testing.assert_array_equal(got.values(), 1 + nearest(lat, lon, north, east) + lat.size * np.arange(3))


@pytest.mark.parametrize(
    ("name", "north", "east"),
    [
        ("curvilinear", 10, 10),
        ("curvilinear", -13, -93),
        ("date_line", 50, 0),
        ("polar", 40, 0),
        ("stations", -40, 100),
    ],
)
def test_a_far_point_is_never_snapped(server, name, north, east):
    assert refusal(ask(server.dataset(name), lat=north, lon=east))


@pytest.mark.parametrize(
    ("name", "pick", "first"),
    [
        ("curvilinear", {"isel.y": 2, "isel.x": 5}, 30),
        ("curvilinear", {"y": 6000, "x": 15000}, 30),
        ("curvilinear", {"y": 6100, "x": 14000}, 30),
        ("stations", {"isel.site": 11}, 12),
        ("stations", {"site": "S3"}, 4),
    ],
    ids=str,
)
def test_a_cell_is_picked_by_index_or_native_coordinate(server, name, pick, first):
    assert series(server.dataset(name), **pick).values()[0] == first


def test_wrf_has_its_coordinates_along_time_and_its_times_as_text(tmp_path):
    lat, lon = (centres.astype("f4") for centres in CENTRES["curvilinear"])
    dims = ("Time", "south_north", "west_east")
    for path, steps in periods(tmp_path, [2, 2]):
        with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
            file.createDimension("Time", None)
            stamps = [list(f"2022-12-31_{hour:02}:00:00") for hour in steps]
            put(file, "Times", np.array(stamps, "S1"), ("Time", "DateStrLen"))
            put(file, "XLAT", np.stack([lat, lat]), dims, {"units": "degree_north"})
            put(file, "XLONG", np.stack([lon, lon]), dims, {"units": "degree_east"})
            put(file, "T2", field(steps, SHAPE), dims, {"coordinates": "XLONG XLAT XTIME"})
    with serve(f"d={tmp_path}") as server:
        got = series(server.dataset(), var="T2", lat=lat[3, 4] + 0.3, lon=lon[3, 4], start="2022-12-31T01:00")
    assert got.times == [f"2022-12-31T{hour:02}:00:00" for hour in [1, 2, 3]]
    np.testing.assert_array_equal(got.values("T2"), field(range(1, 4), SHAPE)[:, 3, 4])


def test_a_rotated_grid_uses_its_true_coordinates(tmp_path):
    lat, lon = CENTRES["curvilinear"]
    with timed(tmp_path / "d.nc", range(1)) as file:
        put(file, "rlat", J[:, 0], ("rlat",), {"standard_name": "grid_latitude", "units": "degrees", "axis": "Y"})
        put(file, "rlon", I[0], ("rlon",), {"standard_name": "grid_longitude", "units": "degrees", "axis": "X"})
        put(file, "lat", lat, ("rlat", "rlon"), NORTH)
        put(file, "lon", lon, ("rlat", "rlon"), EAST)
        put(file, "v", field(range(1), SHAPE), ("time", "rlat", "rlon"), {"coordinates": "lat lon"})
    with serve(tmp_path / "d.nc") as server:
        assert series(server.dataset(), lat=lat[1, 2], lon=lon[1, 2]).values() == [15]
        assert series(server.dataset(), rlat=J[1, 2], rlon=I[1, 2]).values() == [15]
        assert refusal(ask(server.dataset(), lat=0, lon=0))


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    path = tmp_path_factory.mktemp("globe") / "d.nc"
    values = np.random.default_rng(2).normal(size=(4, 5, 6))
    values[1, 2, 2] = np.nan
    with netcdf(path, range(4), lat=np.array([60, 45, 10, 0, -50.0]), lon=np.arange(0, 360, 60.0)) as file:
        put(file, "v", values, chunksizes=(2, 2, 2))
    with serve(path) as server:
        yield server.dataset(), xr.load_dataset(path)["v"]


@pytest.mark.parametrize(("north", "east"), [(50, 20), (20, 100), (-3, 299), (5, 340), (5, -20), (-50, 240), (60, 0)])
def test_linear_interpolation_equals_xarray(globe, north, east):
    dataset, values = globe
    wrapped = xr.concat([values, values.isel(lon=[0]).assign_coords(lon=[360.0])], "lon")
    got = series(dataset, lat=north, lon=east, method="linear").values()
    np.testing.assert_allclose(got, wrapped.interp(lat=north, lon=east % 360), rtol=1e-9)


def test_linear_interpolation_needs_a_regular_grid(server):
    assert "linear" in refusal(ask(server.dataset("curvilinear"), lat=-35, lon=-65, method="linear"))


ELLIPSOID = {"semi_major_axis": 6378137.0, "inverse_flattening": 298.257223563}
ORIGIN = {"latitude_of_projection_origin": 45.0, "false_easting": 2e5, "false_northing": -1e5}
MAPPINGS = {
    "lambert_conformal_conic": {"standard_parallel": [25.0, 60.0], "longitude_of_central_meridian": -100.0, **ORIGIN},
    "albers_conical_equal_area": {"standard_parallel": [29.5, 45.5], "longitude_of_central_meridian": -96.0, **ORIGIN},
    "lambert_azimuthal_equal_area": {"longitude_of_projection_origin": 10.0, **ORIGIN},
    "transverse_mercator": {"longitude_of_central_meridian": -2.0, "scale_factor_at_central_meridian": 0.99, **ORIGIN},
    "polar_stereographic": {
        "latitude_of_projection_origin": -90.0,
        "straight_vertical_longitude_from_pole": -45.0,
        "standard_parallel": -70.0,
    },
    "mercator": {"longitude_of_projection_origin": 170.0, "standard_parallel": 20.0},
    "geostationary": {
        "longitude_of_projection_origin": -75.0,
        "perspective_point_height": 35786023.0,
        "sweep_angle_axis": "x",
    },
    "rotated_latitude_longitude": {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0},
}


@pytest.mark.parametrize("name", MAPPINGS)
def test_a_grid_with_only_a_mapping_is_located_as_proj_does(tmp_path, name):
    mapping = {"grid_mapping_name": name, **ELLIPSOID, **MAPPINGS[name]}
    units, step = ("degrees", 0.1) if name.startswith("rotated") else ("m", 1e4)
    y, x = step * (150 - np.arange(SHAPE[0])), step * (90 + np.arange(SHAPE[1]))
    with timed(tmp_path / "d.nc", range(1)) as file:
        put(file, "crs", 0, (), mapping)
        put(file, "y", y, ("y",), {"axis": "Y", "units": units})
        put(file, "x", x, ("x",), {"axis": "X", "units": units})
        put(file, "v", field(range(1), SHAPE), ("time", "y", "x"), {"grid_mapping": "crs"})
    crs = pyproj.CRS.from_cf(mapping)
    lon, lat = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True).transform(x[7], y[2])
    with serve(tmp_path / "d.nc") as server:
        found = ask(server.dataset(), lat=lat, lon=lon, format="json").json()
    assert found["values"] == {"v": [32]}
    np.testing.assert_allclose([found["cell"]["lat"], found["cell"]["lon"] % 360], [lat, lon % 360], atol=1e-5)
