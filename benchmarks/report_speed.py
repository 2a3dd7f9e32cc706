"""A cached report's time, against an empty papermill notebook that imports torch and seaborn.

python benchmarks/report_speed.py DATASET [--backbone NAME] [--kb FOLDER] [--repeats N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from metafood_nb.reports.runner import notebook_path

TARGET_RATIO = 5


def seconds(notebook: Path, scratch: Path, parameters: dict[str, str]) -> tuple[float, float]:
    """On the clock, and of the processor."""
    command = [sys.executable, "-m", "papermill", str(notebook), str(scratch / "executed.ipynb")]
    command += [word for name, value in parameters.items() for word in ("-p", name, value)]
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([*command, "--no-progress-bar", "--log-level", "ERROR"], check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--backbone")
    parser.add_argument("--cuisine")
    parser.add_argument("--kb")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = vars(parser.parse_args())
    repeats = arguments.pop("repeats")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        empty = nbformat.read(notebook_path(), 4)
        empty.cells = [nbformat.v4.new_code_cell("import torch, seaborn")]
        nbformat.write(empty, scratch / "empty.ipynb")
        parameters = {name: value for name, value in arguments.items() if value}
        parameters |= {"out": str(scratch / "report.html"), "overwrite": "True"}
        seconds(notebook_path(), scratch, parameters)  # fills the cache
        pairs = [
            (*seconds(scratch / "empty.ipynb", scratch, {}), *seconds(notebook_path(), scratch, parameters))
            for _ in range(repeats)
        ]
    floor, floor_cpu, report, report_cpu = map(statistics.median, zip(*pairs, strict=True))
    print(f"empty notebook {floor:.1f} s, report {report:.1f} s, medians of {repeats}")
    print(f"of the processor: {floor_cpu:.1f} s and {report_cpu:.1f} s")
    print(f"ratio {report / floor:.2f}; the target is at most {TARGET_RATIO}")
    return int(report > TARGET_RATIO * floor)


if __name__ == "__main__":
    sys.exit(main())
