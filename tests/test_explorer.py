"""The explorer page in headless Chromium: what it shows is compared with what xarray reads from the files."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image, ImageColor
from playwright.sync_api import expect

from support import geographies
from support.browser import CHROMIUM, chromium
from support.server import SAMPLE, fetch, serve

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")
expect.set_options(timeout=60_000)

LONG_STEPS, SPIKE_STEP = 350_000, 123_457


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    values = geographies.noise(LONG_STEPS, 2, 2).round()
    values[SPIKE_STEP] = 1000
    axes = {"lat": ("lat", [0.0, 1], geographies.NORTH), "lon": ("lon", [0.0, 1], geographies.EAST)}
    long = xr.Dataset({"v": (("time", "lat", "lon"), values)}, {"time": geographies.hours(LONG_STEPS), **axes})
    with geographies.serve_world(tmp_path_factory.mktemp("world"), long=long) as world:
        yield world


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Explorer:
    def __init__(self, page):
        self.page = page

    def evaluate(self, expression, argument=None):
        """Runs JavaScript that may use the page's `map` and `plot`, once they have been drawn."""
        prelude = "const {map, plot} = await import('./explorer/main.js'); await new Promise(requestAnimationFrame);"
        return self.page.evaluate(f"async (argument) => {{ {prelude} return {expression}; }}", argument)

    def settle(self):
        self.evaluate("null")
        expect(self.page.locator("#map")).to_have_attribute("aria-busy", "false")
        expect(self.page.locator("#places")).not_to_contain_text("reading")
        return self

    def position(self, x, y):
        return dict(zip("xy", self.evaluate("map.toScreen(argument)", [x, y]), strict=True))

    def click(self, x, y):
        self.page.locator("#map").click(position=self.position(x, y))
        self.settle()

    def lines(self):
        joined = self.evaluate("plot.lines.map((line) => line.join())")
        return [np.array(line.split(","), dtype=float) for line in joined]

    def pixels(self, canvas, left, top, width=1, height=1):
        read = f"[...{canvas}.surface.canvas.getContext('2d').getImageData(...argument).data]"
        return np.reshape(self.evaluate(read, [left, top, width, height]), (height, width, 4))

    def text(self, selector):
        return self.page.locator(selector).inner_text()


@pytest.fixture
def visit(browser, world):
    """Opens the page, and afterwards checks that it threw nothing and asked no other host for anything."""
    problems, contexts = [], []

    def visit(fragment="", server=world.server, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("request", lambda request: server.url in request.url or problems.append(request.url))
        page.goto(f"{server.url}/{fragment}")
        return Explorer(page)

    yield visit
    for context in contexts:
        context.close()
    assert problems == []


def assert_plots(explorer, *series):
    for line, want in zip(explorer.lines(), series, strict=True):
        np.testing.assert_allclose(line, want, rtol=1e-6)


def test_clicks_plot_the_series_of_each_place(visit, world):
    explorer, sis = visit("#dataset=sample").settle(), world.sources["sample"].SIS
    explorer.click(7.7, 45.1)
    explorer.click(18.2, 52.6)
    turin, poznan = sis.sel(lon=7.7, lat=45.1), sis.sel(lon=18.2, lat=52.6)
    assert_plots(explorer, turin, poznan)
    expect(explorer.page.locator("#places .place")).to_have_text(["lat 45.1, lon 7.7", "lat 52.6, lon 18.2"])

    explorer.page.get_by_label("time", exact=True).fill("37")
    expect(explorer.page.locator("#sliders output")).to_have_text("2024-06-20 13:00:00")
    expect(explorer.page.locator("#places output")).to_have_text([f"{at[37].item():g}" for at in (turin, poznan)])

    explorer.page.get_by_label("Remove lat 45.1").click()
    explorer.page.get_by_label("Variable").select_option("T2M")
    expect(explorer.page.locator("#title")).to_contain_text("T2M")
    assert_plots(explorer.settle(), world.sources["sample"].T2M.sel(lon=18.2, lat=52.6))


def test_each_cell_is_painted_where_a_click_finds_it(visit, world):
    explorer = visit("#dataset=sample&var=SIS&isel.time=36&palette=gray&min=0&max=1020&bbox=-6,44,10,56").settle()
    frame = world.sources["sample"].SIS[36]
    for lon, lat in [(7.7, 45.1), (0.7, 50.6), (3.2, 54.1)]:
        gray = explorer.pixels("map", *explorer.position(lon, lat).values())[0, 0, 0]
        assert gray == pytest.approx(frame.sel(lon=lon, lat=lat).item() / 4, abs=1.5)
    assert np.isnan(frame.sel(lon=-3.3, lat=54.6))
    assert explorer.pixels("map", *explorer.position(-3.3, 54.6).values())[0, 0, 3] == 0


def test_the_url_restores_what_was_on_screen(visit):
    explorer = visit("#dataset=sample").settle()
    page = explorer.page
    page.locator("#map").hover(position={"x": 200, "y": 150})
    page.mouse.wheel(0, -100)
    expect(page).to_have_url(re.compile("bbox="))
    before = explorer.position(7.7, 45.1)
    page.mouse.down()
    box = page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + 230, box["y"] + 130)
    page.mouse.up()
    assert explorer.position(7.7, 45.1) == pytest.approx({"x": before["x"] + 30, "y": before["y"] - 20}, abs=1)
    assert explorer.lines() == []
    explorer.click(7.7, 45.1)
    page.get_by_label("Colours", exact=True).select_option("heat")
    page.locator("#plot").press("+")
    expect(page).to_have_url(re.compile("steps="))

    again = visit("#" + page.url.split("#")[1]).settle()
    assert again.text("#curl") == explorer.settle().text("#curl")
    assert again.text("#places") == explorer.text("#places")
    assert again.evaluate("plot.state.steps") == explorer.evaluate("plot.state.steps")


def test_the_keyboard_alone_picks_a_place_and_a_time(visit, world):
    explorer = visit("#dataset=globe&var=v&bbox=0,-5,60,55").settle()
    keys = explorer.page.keyboard
    for key in ["Tab"] * 4 + ["+", "ArrowRight", "ArrowLeft", "Enter"]:
        keys.press(key)
    column = world.sources["globe"].v.sel(lon=30, lat=25)
    assert_plots(explorer.settle(), column.sel(level=1000))
    explorer.page.get_by_label("level").press("ArrowRight")
    assert_plots(explorer.settle(), column.sel(level=850))
    for key in ["+", *["ArrowRight"] * 9, "Enter"]:
        explorer.page.locator("#plot").press(key)
    expect(explorer.page.locator("#sliders output")).to_have_text(["2001-02-28 12:00:00", "850"])


@pytest.mark.parametrize(
    ("dataset", "place", "cell"),
    [
        ("tilted", (4.8, 45.8), {"y": 4, "x": 6}),
        ("stations", (8, 47.01), {"site": 2}),
        ("projected", (2.5, 3.5), {"y": 1, "x": 2}),
        ("model", (22, 11), {"lat": 1, "lon": 2}),
    ],
)
def test_a_click_finds_its_cell_on_every_kind_of_grid(visit, world, dataset, place, cell):
    explorer = visit(f"#dataset={dataset}&var=v").settle()
    explorer.click(*place)
    assert_plots(explorer, world.sources[dataset].v.isel(cell))
    assert set(np.diff(explorer.evaluate("[...plot.days]"))) == {0.25}


def test_a_variable_without_a_map_is_plotted_at_once(visit, world):
    explorer = visit("#dataset=mast")
    expect(explorer.page.locator("#places output")).to_have_text(re.compile(r"\d"))
    assert_plots(explorer, world.sources["mast"].v)


def test_a_long_series_keeps_its_one_spike(visit, world):
    explorer = visit("#dataset=long&place=1,0&isel.time=0").settle()
    assert_plots(explorer, world.sources["long"].v.sel(lon=1, lat=0))
    width = explorer.evaluate("plot.surface.size[0]")
    row = explorer.pixels("plot", 0, 80, width)[0, :, :3]
    (painted,) = np.flatnonzero((row == ImageColor.getrgb("#0072b2")).all(axis=1))
    assert painted == pytest.approx(52 + (width - 64) * SPIKE_STEP / LONG_STEPS, abs=1)


def run_snippets(explorer, folder):
    """Runs the page's curl lines in `folder`, and returns the names that its Python lines define."""
    subprocess.run(["bash", "-ec", explorer.text("#curl")], cwd=folder, check=True)
    names = {}
    exec(explorer.text("#xarray"), names)
    return names


def test_the_lines_to_paste_give_what_is_on_screen(visit, world, tmp_path):
    explorer = visit("#dataset=globe&var=v&isel.time=2&isel.level=1&place=30,25&bbox=5,0,65,50").settle()
    names, level = run_snippets(explorer, tmp_path), world.sources["globe"].v.isel(level=1)
    xr.testing.assert_equal(names["frame"], level.isel(time=2))
    xr.testing.assert_equal(names["series1"], level.sel(lon=30, lat=25))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "series1.csv").v, level.sel(lon=30, lat=25), rtol=1e-6)
    assert Image.open(tmp_path / "map.png").format == "PNG"
    saved = xr.load_dataset(tmp_path / "map.nc").v
    xr.testing.assert_equal(saved.squeeze(), names["frame"].sel(lat=saved.lat, lon=saved.lon))
    assert 30 in saved.lon and 180 not in saved.lon


def test_names_and_attributes_stay_text(visit, world, tmp_path):
    explorer = visit("#dataset=odd&place=21,11").settle()
    name = f"v{geographies.ODD_NAME}"
    assert explorer.text("#title") == f"{name}: {geographies.MARKUP} ({geographies.MARKUP})"
    assert explorer.text("#about").count(geographies.MARKUP) == 3
    assert explorer.page.locator("main img, main b").count() == 0
    xr.testing.assert_equal(run_snippets(explorer, tmp_path)["series1"], world.sources["odd"][name][:, 1, 1])
    assert Image.open(tmp_path / "map.png").format == "PNG"


def test_a_phone_in_dark_mode_fits_and_takes_a_tap(visit, world):
    phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True, "device_scale_factor": 2}
    explorer = visit("#dataset=sample", color_scheme="dark", **phone).settle()
    explorer.page.locator("#map").tap(position=explorer.position(7.7, 45.1))
    assert_plots(explorer.settle(), world.sources["sample"].SIS.sel(lon=7.7, lat=45.1))
    assert explorer.evaluate("document.documentElement.scrollWidth") == 360
    assert max(ImageColor.getrgb(explorer.evaluate("getComputedStyle(document.body).backgroundColor"))) < 50


def test_a_token_is_asked_for_and_kept_out_of_links(visit, world, tmp_path, monkeypatch):
    token = "a-token-for-this-test"
    monkeypatch.setenv("ZARRGATE_TOKEN", token)
    with serve(f"d={SAMPLE}", "--token", token) as server:
        explorer = visit("#place=7.7,45.1", server=server)
        explorer.page.get_by_label("Token").fill(token)
        explorer.page.get_by_label("Token").press("Enter")
        with explorer.settle().page.expect_download() as download:
            explorer.page.get_by_role("link", name="CSV").click()
        want = world.sources["sample"].SIS.sel(lon=7.7, lat=45.1)
        np.testing.assert_array_equal(pd.read_csv(download.value.path()).SIS, want)
        np.testing.assert_array_equal(run_snippets(explorer, tmp_path)["series1"], want)
        assert token not in explorer.page.url + explorer.page.content()


def test_the_servers_refusals_are_shown(visit):
    expect(visit("#dataset=sample&var=rain").page.get_by_role("alert")).to_contain_text("SIS, T2M")
    explorer = visit("#dataset=sample&place=100,0&bbox=x&steps=9,1&isel.time=9999").settle()
    expect(explorer.page.locator("#places .failed")).to_contain_text("outside")


def test_the_api_page_lists_every_route(visit, world):
    paths = fetch(f"{world.server.url}/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    expect(visit("docs").page.locator("h2")).to_have_text(routes)
