"""Photographs the leaderboard of some runs, as for the README. Needs Chromium and playwright.

python benchmarks/leaderboard_screenshot.py results/kept --out docs/leaderboard.png
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        sys.exit("needs Chromium on PATH")
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        subprocess.run(
            [sys.executable, "-m", "kernelgym", "leaderboard", *options.runs, "--out", site], check=True
        )
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page(
            viewport={"width": options.width, "height": 800},
            color_scheme="dark" if options.dark else "light",
            device_scale_factor=1.5,
        )
        page.goto(Path(site, "index.html").as_uri())
        page.wait_for_function("() => [...document.querySelectorAll('.chart')].every((c) => c.firstChild)")
        bottom = page.locator(".card:has(.heat)").first.evaluate(
            "card => card.getBoundingClientRect().bottom"
        )
        clip = {"x": 0, "y": 0, "width": options.width, "height": bottom + 14}
        page.screenshot(path=options.out, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
