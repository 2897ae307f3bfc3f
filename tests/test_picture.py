"""map.png, decoded with Pillow and compared pixel by pixel with what xarray reads from the files."""

import io

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from support.geographies import World, serve_world
from support.server import SAMPLE, fetch, serve

MISSING = 255


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with serve_world(tmp_path_factory.mktemp("world")) as world:
        yield world


class Picture:
    def __init__(self, world, dataset, query):
        reply = fetch(f"{world.server.dataset(dataset)}/map.png?{query}")
        assert (reply.status, reply.headers["Content-Type"]) == (200, "image/png"), reply.body
        self.headers, self.image = reply.headers, Image.open(io.BytesIO(reply.body))
        self.levels = np.asarray(self.image)
        self.range = self.numbers("Zarrgate-Range")
        self.bbox = west, south, east, north = self.numbers("Zarrgate-Bbox")
        self.x = west + (np.arange(self.image.width) + 0.5) * (east - west) / self.image.width
        self.y = north - (np.arange(self.image.height) + 0.5) * (north - south) / self.image.height

    def numbers(self, header):
        return [float(number) for number in self.headers[header].split(",")]

    def assert_shows(self, values, where=...):
        low, high = self.range
        want = np.where(np.isnan(values), MISSING, np.clip((values - low) / (high - low), 0, 1) * 254)
        np.testing.assert_array_equal((self.levels == MISSING)[where], np.isnan(values)[where])
        np.testing.assert_allclose(self.levels[where], want[where], atol=0.501)


@pytest.mark.parametrize("name", ["SIS", "T2M"])
def test_a_default_picture_shows_every_cell_with_north_up(world, name):
    picture = Picture(world, "sample", f"var={name}&time=2024-06-20T12")
    frame = world.sources["sample"][name].sel(time="2024-06-20T12").values
    scale = picture.image.width // 56
    picture.assert_shows(frame[::-1].repeat(scale, 0).repeat(scale, 1))
    assert picture.range == pytest.approx([np.nanmin(frame), np.nanmax(frame)])
    assert picture.headers["Zarrgate-Time"] == "2024-06-20T12:00:00"
    np.testing.assert_array_equal(np.asarray(picture.image.convert("RGBA"))[..., 3] == 0, picture.levels == MISSING)


@pytest.mark.parametrize("bbox", ["-180,-90,180,90", "0,-90,360,90", "-31,2,44,61", "151,-42,-139,33"])
def test_a_global_grid_is_cut_in_either_longitude_convention(world, bbox):
    picture = Picture(world, "globe", f"var=v&isel.time=2&level=850&bbox={bbox}&width=64&height=32")
    frame = world.sources["globe"].v.isel(time=2).sel(level=850)
    picture.assert_shows(frame.sel(lat=picture.y, lon=(picture.x + 5) % 360 - 5, method="nearest").values)


def test_what_lies_outside_the_grid_is_transparent(world):
    picture = Picture(world, "transposed", "isel.time=3&bbox=17.5,7.5,25.5,14.5&width=8&height=7")
    frame = world.sources["transposed"].v.isel(time=3).reindex(lat=picture.y, lon=picture.x)
    picture.assert_shows(frame.transpose("lat", "lon").values)


def haversine(lat, lon, other_lat, other_lon):
    lat, lon, other_lat, other_lon = map(np.radians, (lat, lon, other_lat, other_lon))
    return np.sin((lat - other_lat) / 2) ** 2 + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2


@pytest.mark.parametrize("dataset", ["tilted", "stations"])
def test_scattered_cells_are_drawn_where_they_are_nearest(world, dataset):
    picture = Picture(world, dataset, "isel.time=1&width=60&height=50")
    frame = world.sources[dataset].v.isel(time=1)
    far = haversine(picture.y[:, None, None], picture.x[:, None], frame.lat.values.ravel(), frame.lon.values.ravel())
    close = far.min(axis=-1) < haversine(0, 0, 0.4, 0)
    assert close.sum() > frame.size
    picture.assert_shows(frame.values.ravel()[far.argmin(axis=-1)], where=close | (picture.levels != MISSING))
    assert dataset == "stations" or picture.levels[-1, 0] == MISSING


def test_a_grid_without_latitudes_is_drawn_by_index(world):
    picture = Picture(world, "projected", "ISEL.time=2&Width=7&height=5")
    picture.assert_shows(world.sources["projected"].v.isel(time=2).values)
    assert picture.bbox == [0, 0, 7, 5]


def test_a_variable_without_time_has_a_picture_too(world):
    picture = Picture(world, "globe", "var=still&width=36")
    picture.assert_shows(world.sources["globe"].still.values)
    assert "Zarrgate-Time" not in picture.headers


def test_a_frame_too_large_for_one_read_is_drawn_whole(tmp_path):
    values = np.random.default_rng(0).integers(0, 100, (4200, 4200), "i1")
    xr.Dataset({"v": (("y", "x"), values)}).to_netcdf(tmp_path / "large.nc")
    with serve(f"d={tmp_path / 'large.nc'}") as server:
        picture = Picture(World(server, {}), "d", "width=840")
    picture.assert_shows(values[2::5, 2::5][::-1])


def test_the_range_and_the_palette_can_be_set(world):
    picture = Picture(world, "model", "time=2001-02-30T06&min=-10&max=20&palette=gray&width=4&height=3")
    assert picture.range == [-10, 20]
    picture.assert_shows(world.sources["model"].v.isel(time=9).values[::-1])
    grays = np.asarray(picture.image.convert("RGB"))
    np.testing.assert_allclose(grays, np.dstack([picture.levels] * 3), atol=1)


def test_a_layer_says_what_can_be_picked(world):
    layer = fetch(f"{world.server.dataset('globe')}/map.json?var=v").json()
    assert layer["plane"]["bbox"] == [-5, -90, 355, 90]
    assert layer["dimensions"] == [
        {"name": "time", "size": 4, "labels": None},
        {"name": "level", "size": 3, "labels": ["1000", "850", "500"]},
    ]


@pytest.mark.parametrize(
    ("dataset", "query", "words"),
    [
        ("sample", "var=rain", "SIS, T2M"),
        ("sample", "var=SIS,T2M", "one variable"),
        ("sample", "var=SIS&time=2023", "2024-06-19"),
        ("sample", "var=SIS&isel.time=96", "96"),
        ("sample", "var=SIS&width=100000", "4096"),
        ("sample", "var=SIS&height=0", "height"),
        ("sample", "var=SIS&bbox=1,2,3", "bbox"),
        ("sample", "var=SIS&bbox=1,50,1,50", "bbox"),
        ("sample", "var=SIS&min=nan", "min"),
        ("sample", "var=SIS&min=5&max=1", "min"),
        ("sample", "var=SIS&palette=plaid", "viridis"),
        ("sample", "var=SIS&colour=red", "colour"),
        ("globe", "var=v", "level"),
        ("mast", "var=v", "no map"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(world, dataset, query, words):
    reply = fetch(f"{world.server.dataset(dataset)}/map.png?{query}")
    assert reply.status == 400
    assert words in reply.json()["error"]


def test_a_picture_obeys_the_decode_limit():
    with serve(f"d={SAMPLE}", "--max-decode", "10KiB") as server:
        reply = fetch(f"{server.dataset()}/map.png?var=SIS&time=2024-06-22")
    assert reply.status == 400
    assert "--max-decode" in reply.json()["error"]
