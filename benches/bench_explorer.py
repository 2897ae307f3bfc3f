"""The explorer and its pictures.

The page is timed in headless Chromium with no GPU and an empty browser cache, from the start of navigation. Pictures
are timed over HTTP. The peer reads the same frame with netCDF4, scales it with numpy and writes a PNG with Pillow.
"""

import io
import itertools
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from PIL import Image
from playwright.sync_api import Browser

from harness import Bench
from support.browser import chromium
from support.server import fetch

# Notes when the first picture and the first series are drawn, in seconds since navigation began.
WATCH = """
import('./explorer/main.js').then(({map, plot}) => {
  const look = () => {
    if (map.picture) window.mapped ??= performance.now() / 1000;
    if (plot.lines[0]) window.plotted ??= performance.now() / 1000;
    requestAnimationFrame(look);
  };
  look();
})
"""

REDRAW = """
async () => {
  const {plot} = await import('./explorer/main.js');
  const [pen, start] = [plot.surface.canvas.getContext('2d'), performance.now()];
  for (let frame = 0; frame < 20; frame++) {
    pen.reset();
    plot.draw(pen);
    pen.getImageData(0, 0, 1, 1);
  }
  return (performance.now() - start) / 20 / 1000;
}
"""


def in_page(browser: Browser, url: str, moment: str, then: str = "") -> float:
    """Loads the page until `moment`, and gives the time of that, or else the result of the script `then`."""
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.add_init_script(f"addEventListener('DOMContentLoaded', () => {WATCH})")
        page.goto(url)
        reached = page.wait_for_function(f"() => window.{moment}", timeout=120_000).json_value()
        return float(page.evaluate(then) if then else reached)


def picture(url: str) -> None:
    reply = fetch(url)
    if reply.status != 200:
        raise RuntimeError(reply.text)


def python_picture(path: Path, variable: str, step: int) -> None:
    with netCDF4.Dataset(path) as file:
        frame = file[variable][step].astype("f4")
    levels = np.ma.filled((frame - frame.min()) * (254 / (frame.max() - frame.min() or 1)), 255).astype("u1")
    Image.fromarray(levels[::-1]).save(io.BytesIO(), "png", compress_level=1)


def time_page(bench: Bench) -> None:
    with chromium() as browser:
        with bench.serve("--demo") as server:
            first = bench.median_of(partial(in_page, browser, server.url, "mapped"), 7)
            bench.record("Open the page on the demo, until the map is drawn", first, at_most=0.3)
        with bench.serve(f"d={bench.source('sarah-long')}") as server:
            about = fetch(server.dataset()).json()
            extent, steps = about["extent"], about["time"]["steps"]
            url = f"{server.url}/#place={(extent['west'] + extent['east']) / 2},{extent['north']}"
            loaded = bench.median_of(partial(in_page, browser, url, "plotted"))
            bench.record(f"Open the page with a series of {steps:,} steps, until it is drawn", loaded)
            redraw = bench.median_of(partial(in_page, browser, url, "plotted", REDRAW))
            bench.record("Redraw that series, as each frame of a drag does", redraw, at_most=1 / 60)


def time_pictures(bench: Bench) -> None:
    folder, spec = bench.archive("sarah-frames"), bench.spec("sarah-frames")
    size, (height, width) = "×".join(map(str, spec.shape)), spec.shape
    steps = itertools.count(20)
    with bench.serve(f"d={folder}") as server:
        url = f"{server.dataset()}/map.png?var={spec.variable}"
        cold = bench.median(lambda: picture(f"{url}&width={width}&height={height}&isel.time={next(steps)}"), 5)
        peer = bench.median(partial(python_picture, min(folder.rglob("*.nc")), spec.variable, 22))
        bench.compare(f"PNG of a {size} frame, first touch", cold, "netCDF4, numpy and Pillow", peer)
        small = bench.median(lambda: picture(f"{url}&width=800&isel.time={next(steps)}"), 5)
        bench.record("The same frame at 800 pixels, first touch", small)
        bench.record("The same, chunks cached", bench.median(partial(picture, f"{url}&width=800&isel.time=20"), 9))


def run(bench: Bench) -> None:
    time_page(bench)
    time_pictures(bench)
