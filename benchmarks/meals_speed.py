"""Time `classify --multi` beside plain `classify`, as whole commands.

    python benchmarks/meals_speed.py PHOTOS --labels FILE [--precision fast]

Each run starts from a copy of one cache, which holds the converted towers and the prompts but none of the
photos. The two take turns, and the quickest of each counts. "Again" is with the photos cached.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

METAFOOD = [sys.executable, "-c", "import sys; from metafood_nb.cli.commands import main; sys.exit(main())"]
MODES = {"plain": [], "multi": ["--multi"]}


def classify(photos: Path, flags: list[str], cache: Path) -> float:
    started, environment = time.perf_counter(), os.environ | {"METAFOOD_CACHE": str(cache)}
    subprocess.run([*METAFOOD, "classify", photos, *flags], env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--labels")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    shared = [
        "--precision",
        arguments.precision,
        *(["--labels", arguments.labels] if arguments.labels else []),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        cache, index = Path(scratch, "cache"), Path(scratch, "index")
        for colour in ("red", "green"):  # a backbone's second job converts its tower
            Image.new("RGB", (64, 64), colour).save(picture := Path(scratch, f"{colour}.png"))
            for flags in MODES.values():
                classify(picture, shared + flags, cache)
        shutil.copyfile(database := next(cache.glob("*.sqlite")), index)
        times: dict[tuple[str, str], list[float]] = {}
        for _ in range(arguments.repeats):
            for mode, flags in MODES.items():
                shutil.copyfile(index, database)
                for run in ("new photos", "again"):
                    times.setdefault((run, mode), []).append(
                        classify(arguments.photos, shared + flags, cache)
                    )
    for run in ("new photos", "again"):
        plain, multi = (min(times[run, mode]) for mode in MODES)
        print(f"{run}: plain {plain:.1f} s, multi {multi:.1f} s, {multi / plain:.2f} times as long")


if __name__ == "__main__":
    main()
