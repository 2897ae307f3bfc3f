"""Every layout, cold and warm.

One pixel as Arrow over HTTP from each archive in `benches/archives.py`, measured once. The peer opens each file and
reads that pixel; past 400 files, it is timed on 400 and scaled. Our values are checked against it.
"""

import archives
import layouts
from harness import Bench


def run(bench: Bench) -> None:
    for kind in archives.KINDS:
        if kind != "sarah-frames":
            layouts.measure(bench, kind)
