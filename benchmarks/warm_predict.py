"""A warm `predict` of one new photo, against the image tower alone on the same engine.

python benchmarks/warm_predict.py SET [--backbone NAME] [--photos N]

SET has a folder for each dish. Random bytes are added to each file's end, so that the cache never holds it.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

from metafood_nb import Recognizer
from metafood_nb.inputs.decoding import PhotoLimits, decode
from metafood_nb.inputs.photos import find_photos

TARGET_RATIO = 1.2


def seconds(work, argument) -> float:
    start = time.perf_counter()
    work(argument)
    return time.perf_counter() - start


def measure(recognizer: Recognizer, files: list[bytes]) -> tuple[float, float]:
    for content in files[:3]:  # loads the model, and converts it if that is due
        recognizer.predict(content + os.urandom(8))
    encoder = recognizer._encoder_for([])
    tower, limits = encoder._engine(1), encoder.settings.read(PhotoLimits)
    pixels = [encoder.card.resizing(decode(content, limits))[None] for content in files]
    # Each is timed in runs of its own, so that neither pays for threads that the other left spinning.
    alone, whole = [], []
    for start in range(0, len(files), 5):
        tower(pixels[start])
        alone += [seconds(tower, each) for each in pixels[start : start + 5]]
        whole += [seconds(recognizer.predict, each + os.urandom(8)) for each in files[start : start + 5]]
    return statistics.median(alone), statistics.median(whole)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--backbone")
    parser.add_argument("--photos", type=int, default=30)
    arguments = parser.parse_args()
    photos = find_photos(arguments.set)
    files = [photo.source.read_bytes() for photo in photos[:: max(1, len(photos) // arguments.photos)]]
    files, dishes = files[: arguments.photos], sorted({photo.source.parent.name for photo in photos})
    cases = {
        "a list": lambda: Recognizer(dishes, backbone=arguments.backbone),
        "a list, fitted": lambda: Recognizer(dishes, backbone=arguments.backbone).fit(arguments.set),
        "no list": lambda: Recognizer(backbone=arguments.backbone),
    }
    ratios = []
    for name, make in cases.items():
        tower, predict = measure(make(), files)
        ratios.append(predict / tower)
        print(f"{name}: tower {1000 * tower:.1f} ms, predict {1000 * predict:.1f} ms, {ratios[-1]:.2f}×")
    print(f"medians of {len(files)} photos; the target is at most {TARGET_RATIO}")
    return int(max(ratios) > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
