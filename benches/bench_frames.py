"""SARAH-3's real frames in 256 MiB.

Ten days of 48×2600×2600 in the archive's three chunk shapes, 6.5 GB when decoded, with `--memory 256MiB`. The peer
opens each file and reads the pixel. Our values are checked against it.
"""

import layouts
from harness import Bench


def run(bench: Bench) -> None:
    layouts.measure(bench, "sarah-frames", memory_mib=256)
