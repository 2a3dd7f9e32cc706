"""How long a gallery takes to make and to open, beside decoding the same photos whole.

python benchmarks/gallery_speed.py PHOTOS [--count 5000] [--repeats 3]

The photos are repeated up to the count, with made-up answers of which a fifth are doubtful. The file's
size depends on theirs, so give photos as large as a camera's. Chromium must be on PATH.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, sync_playwright

from metafood_nb.inputs.decoding import PhotoLimits, decode, read_content
from metafood_nb.inputs.photos import Photo, find_photos
from metafood_nb.settings import read_section
from metafood_nb.views.gallery import gallery_page

TARGET_SECONDS = 3
PAINTED = """async () => {
    await document.querySelector('.card img').decode();
    await new Promise(painted => requestAnimationFrame(() => setTimeout(painted)));
}"""


def made_up_answers(paths: list[str]) -> pd.DataFrame:
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"path": paths})
    for rank in ("", "_2", "_3", "_4", "_5"):
        frame[f"label{rank}"] = [f"dish {number}" for number in random.integers(100, size=len(paths))]
        frame[f"confidence{rank}"] = random.random(len(paths)).round(6)
    return frame.assign(status=np.where(frame["confidence"] < 0.2, "unsure", "ok"))


def seconds_to_use(browser: Browser, page: Path) -> dict[str, float]:
    """Each step's time until its pictures are on the screen, in a new browser profile."""
    tab, seconds = browser.new_page(), {}
    steps = {
        "open": lambda: tab.goto(page.as_uri()),
        "filter": lambda: tab.locator("#filter").fill("dish"),
        "enlarge": lambda: [tab.keyboard.press(key) for key in ("Escape", "Enter")],
        "correct one": lambda: tab.keyboard.press("2"),
        "confirm all": lambda: [tab.keyboard.press(key) for key in ("Escape", "a", "c")],
    }
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        tab.evaluate(PAINTED)
        seconds[name] = time.perf_counter() - start
    assert not tab.get_by_role("button", name="Not reviewed").count()
    tab.context.close()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    found, limits = find_photos(arguments.photos), read_section(PhotoLimits)
    photos = [Photo(f"{row}.jpg", found[row % len(found)].source) for row in range(arguments.count)]

    start = time.perf_counter()
    sizes = [decode(read_content(photo.source, limits), limits).size for photo in photos[:50]]
    whole = (time.perf_counter() - start) / len(sizes)
    megapixels = np.prod(sizes, axis=1).mean() / 1e6
    print(f"decoding a whole photo of {megapixels:.1f} megapixels: {1000 * whole:.1f} ms")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page, start = Path(folder) / "gallery.html", time.perf_counter()
        page.write_text(
            gallery_page(made_up_answers([photo.name for photo in photos]), photos), encoding="utf-8"
        )
        making = time.perf_counter() - start
        print(f"making the page: {making:.1f} s, or {1000 * making / len(photos):.1f} ms a photo")
        print(f"its size: {page.stat().st_size / 1e6:.0f} MB")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        runs = [seconds_to_use(browser, page) for _ in range(arguments.repeats)]
    medians = {step: statistics.median(run[step] for run in runs) for step in runs[0]}
    print(", ".join(f"{step} {value:.2f} s" for step, value in medians.items()), f"(medians of {len(runs)})")
    return int(medians["open"] > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
