"""Time MetaFood's encoding beside open_clip and a stock OpenVINO export.

    python benchmarks/speed.py SETS --backbone siglip2-b16 --backbone clip-b32

SETS holds labelled photo sets, each with a folder per class. Every contender runs in a process of its own,
one after another, and ours with an empty cache. Rates are steady-state, from files to labels; start-up (to
the first answer) and conversion stand beside them. Peak memory is the whole process's, conversion included.
Top-1 scores each contender's embeddings against the same float32 prompts, within each set, so that it shows
the cost of the arithmetic alone. Needs Linux or macOS.
"""

import argparse
import functools
import itertools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

ROWS = ("classify", "fast", "phone", "prompts", "one-photo", "again", "help")
NAMES = {
    "plain": "open_clip, float32",
    "autocast": "open_clip, bf16 autocast",
    "openvino": "stock OpenVINO export",
    "auto": "metafood",
    "fast": "metafood --precision fast",
}
BASELINE_BATCH = 32
WARM_UP = 4
PHONE_SIZE = (4000, 3000)
TEMPLATE = "a photo of {}, a type of food."
METAFOOD = [sys.executable, "-c", "import sys; from metafood_nb.cli.commands import main; sys.exit(main())"]


@dataclass(frozen=True)
class Job:
    """What one contender's process does."""

    contender: str
    backbone: str
    architecture: str
    checkpoint: str
    device: str
    labels: list[str]
    kind: str  # photos or prompts
    items: list[str]  # timed
    warm_ups: list[list[str]]  # the first ends the start-up; the second lets ours convert
    scoring_labels: list[str]  # encoded last, for top-1
    out: str


@dataclass(frozen=True)
class Run:
    """A finished process."""

    seconds: float
    gigabytes: float
    cache: Path
    results: dict[str, Any]


# The contenders. These functions run in the child processes.


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def run_baseline(job: Job) -> dict[str, Any]:
    """open_clip as its README uses it, in batches."""
    import torch

    if job.contender == "openvino" and job.device != "cpu":
        return {"skipped": "OpenVINO runs on the CPU"}
    if job.contender == "openvino":
        from metafood_nb.encoders.converted import import_openvino, openvino_installed

        if not openvino_installed():
            return {"skipped": "OpenVINO is not installed on this platform"}
    if job.contender == "autocast":
        from metafood_nb.encoders.hardware import quickest_dtype

        if quickest_dtype(torch.device(job.device)) == torch.float32:
            return {"skipped": "this CPU has no bf16 instructions"}
    import open_clip

    pretrained = None if job.architecture.startswith("local-dir:") else job.checkpoint
    model, _, preprocess = open_clip.create_model_and_transforms(
        job.architecture, pretrained, device=job.device
    )
    model.eval()
    tokenizer = open_clip.get_tokenizer(job.architecture)
    image_tower = model.encode_image

    def in_batches(encode: Callable[[Sequence[str]], Any], items: Sequence[str]) -> Any:
        autocast = torch.autocast(torch.device(job.device).type, torch.bfloat16, job.contender == "autocast")
        with torch.no_grad(), autocast:
            parts = [encode(items[at : at + BASELINE_BATCH]) for at in range(0, len(items), BASELINE_BATCH)]
        return torch.nn.functional.normalize(torch.cat(parts).float().cpu(), dim=-1)

    def pixels(files: Sequence[str]) -> Any:
        return torch.stack([preprocess(Image.open(file)) for file in files]).to(job.device)

    def encode_prompts(prompts: Sequence[str]) -> Any:
        return in_batches(lambda batch: model.encode_text(tokenizer(batch).to(job.device)), prompts)

    def classify(files: Sequence[str]) -> Any:
        images = in_batches(lambda batch: image_tower(pixels(batch)), files)
        (100 * images @ classes.T).softmax(dim=-1).argmax(dim=-1).tolist()
        return images

    work = classify if job.kind == "photos" else encode_prompts
    if job.kind == "photos":
        classes = encode_prompts([TEMPLATE.format(label) for label in job.labels])
    work(job.warm_ups[0])
    results: dict[str, Any] = {"ready": time.time()}
    if job.contender == "openvino":
        openvino, example = import_openvino(), pixels(job.warm_ups[0])
        shape = [-1, *example.shape[1:]]
        results["conversion"], compiled = timed(
            lambda: openvino.compile_model(
                openvino.convert_model(model.visual, example_input=example, input=shape), "CPU"
            )
        )
        image_tower = lambda batch: torch.from_numpy(compiled(batch.numpy())[0])  # noqa: E731
        results["note"] = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        work(job.warm_ups[1])
    if job.items:
        results["steady"], embeddings = timed(lambda: work(job.items))
        results["embeddings"] = embeddings.numpy()
    if job.scoring_labels:
        results["classes"] = encode_prompts([TEMPLATE.format(label) for label in job.scoring_labels]).numpy()
    return results


def run_ours(job: Job) -> dict[str, Any]:
    from metafood_nb.encoders.encoder import Encoder
    from metafood_nb.inputs.photos import find_photos
    from metafood_nb.recognition.recognizer import Recognizer

    encoder = Encoder(job.backbone, device=job.device, precision=job.contender)
    if job.kind == "prompts":
        encoder.encode_prompts(job.warm_ups[0])
        ready = time.time()
        steady, embeddings = timed(lambda: encoder.encode_prompts(job.items))
        return {"ready": ready, "steady": steady, "embeddings": embeddings.numpy()}
    dishes = Recognizer(job.labels, backbone=job.backbone, device=job.device, precision=job.contender)
    dishes.predict(job.warm_ups[0]).to_frame()
    results: dict[str, Any] = {"ready": time.time()}
    results["conversion"], _ = timed(lambda: dishes.predict(job.warm_ups[1]))
    results["steady"], _ = timed(lambda: dishes.predict(job.items).to_frame())
    results["embeddings"] = encoder.encode_photos(find_photos(job.items)).images.numpy()  # from the cache
    return results


def run_job(file: str) -> None:
    job = Job(**json.loads(Path(file).read_text(encoding="utf-8")))
    np.savez(job.out, **(run_ours if job.contender in ("auto", "fast") else run_baseline)(job))


# The workload.


class Workload:
    """Seeded photos and prompts, made in a scratch folder when first needed."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        names = options.sets or sorted(folder.name for folder in options.folder.glob("*/"))
        sets = [sorted((options.folder / name).glob("*/*.jp*g")) for name in names]
        if not sets or not all(sets):
            sys.exit(f"each set in {options.folder} must hold a folder of JPEG photos for each class")
        random = np.random.default_rng(0)
        shuffled = [[files[at] for at in random.permutation(len(files))] for files in sets]
        self.sources = [file for turn in itertools.zip_longest(*shuffled) for file in turn if file]
        self.classes = sorted({file.parent for file in self.sources})
        # The label list hardly affects the timings, so the shortest keeps the run short.
        self.labels = min((sorted({file.parent.name for file in files}) for files in sets), key=len)
        self.label_file = scratch / "labels.txt"
        self.label_file.write_text("\n".join(self.labels), encoding="utf-8")

    def _write(self, name: str, count: int, write: Callable[[Path, Path], object]) -> list[str]:
        (self.scratch / name).mkdir()
        targets = {self.scratch / name / f"{at:06}.jpg": file for at, file in enumerate(self.sources[:count])}
        for target, source in targets.items():
            write(source, target)
        return [str(target) for target in targets]

    @functools.cached_property
    def photos(self) -> list[str]:
        return self._write("photos", self.options.photos, shutil.copyfile)

    @functools.cached_property
    def spare_photos(self) -> list[str]:
        """Mirrored, so that no cache takes them for the timed ones."""

        def mirror(source: Path, target: Path) -> None:
            ImageOps.mirror(Image.open(source).convert("RGB")).save(target)

        return self._write("spare", 2 * WARM_UP, mirror)

    @functools.cached_property
    def phone_photos(self) -> list[str]:
        """Enlarged, with grain: a smooth JPEG would be far smaller and quicker to decode than a phone's."""
        grain = np.random.default_rng(0).integers(-8, 9, (*PHONE_SIZE[::-1], 1), dtype=np.int16)

        def enlarge(source: Path, target: Path) -> None:
            large = np.asarray(ImageOps.fit(Image.open(source).convert("RGB"), PHONE_SIZE))
            Image.fromarray((large + grain).clip(0, 255).astype(np.uint8)).save(target, quality=90)

        return self._write("phone", self.options.phone_photos, enlarge)

    @functools.cached_property
    def prompts(self) -> list[str]:
        """Distinct, from a few words to a line."""
        forms = (
            "{}, dish {}",
            "a photo of {}, item {} on the menu.",
            "{}: served hot in bowl {}, with herbs and rice",
        )
        names, count = itertools.cycle(folder.name for folder in self.classes), self.options.prompts
        return [forms[at % len(forms)].format(next(names), at) for at in range(count)]

    def top1(self, images: Any, classes: Any) -> float:
        """The mean over sets, in per cent."""
        hits: dict[Path, list[bool]] = {}
        for source, scores in zip(self.sources, images @ classes.T, strict=False):
            own = [at for at, folder in enumerate(self.classes) if folder.parent == source.parent.parent]
            best = self.classes[own[scores[own].argmax()]]
            hits.setdefault(source.parent.parent, []).append(best == source.parent)
        return 100 * float(np.mean([np.mean(found) for found in hits.values()]))


# The measurements. This process imports no torch: on Linux a child inherits its parent's peak memory.


def launch(command: Sequence[str], cache: Path) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        start = time.time()
        environment = {**os.environ, "METAFOOD_CACHE": str(cache)}
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.time() - start, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{text}")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Run(seconds, gigabytes, cache, {"start": start, "output": text})


def print_table(title: str, header: Sequence[str], rows: Iterator[Sequence[str]]) -> None:
    """Markdown, a line as soon as it is measured."""
    print(f"\n### {title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join([*row, *[""] * (len(header) - len(row))]), "|", flush=True)


class Bench:
    """One backbone's rows. A process that several rows need runs once."""

    def __init__(self, backbone: str, device: str, work: Workload) -> None:
        from metafood_nb.encoders.backbones import find_weights
        from metafood_nb.settings import load_settings

        self.backbone, self.device, self.work = backbone, device, work
        self.weights = find_weights(backbone, load_settings())
        self.runs: dict[tuple[str, str], Run] = {}
        with self.weights.checkpoint.open(
            "rb"
        ) as file:  # so that the first contender does not pay for the disk
            while file.read(1 << 24):
                pass

    def fresh_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work.scratch))

    def run(self, contender: str, load: str) -> Run:
        """`load` names a list of the workload, or is `one-photo`."""
        if (contender, load) not in self.runs:
            folder, spare = self.fresh_folder(), self.work.spare_photos
            warm_ups = {"prompts": [["soup", "a loaf of bread"]], "one-photo": [spare[:1]]}
            scores = contender == "plain" and load == "photos"
            job = Job(
                contender=contender,
                backbone=self.backbone,
                architecture=self.weights.architecture,
                checkpoint=str(self.weights.checkpoint),
                device=self.device,
                labels=self.work.labels,
                kind="prompts" if load == "prompts" else "photos",
                items=[] if load == "one-photo" else getattr(self.work, load),
                warm_ups=warm_ups.get(load, [spare[:WARM_UP], spare[WARM_UP:]]),
                scoring_labels=[folder.name for folder in self.work.classes] if scores else [],
                out=str(folder / "results.npz"),
            )
            (folder / "job.json").write_text(json.dumps(asdict(job)), encoding="utf-8")
            run = launch([sys.executable, __file__, "--job", str(folder / "job.json")], folder / "cache")
            with np.load(job.out) as results:
                run.results.update(results)
            self.runs[contender, load] = run
        return self.runs[contender, load]

    def rates(self, load: str, contenders: Sequence[str]) -> Iterator[list[str]]:
        plain, count = self.run("plain", load).results, len(getattr(self.work, load))
        for contender in contenders:
            run = self.run(contender, load)
            found = run.results
            if "skipped" in found:
                yield [NAMES[contender], f"skipped: {found['skipped']}"]
                continue
            row = [
                NAMES[contender] + (f" ({found['note']})" if "note" in found else ""),
                f"{count / found['steady']:.1f}",
                f"{plain['steady'] / found['steady']:.2f}",
                f"{found['ready'] - found['start']:.1f}",
                f"{found['conversion']:.1f}" if "conversion" in found else "",
                f"{run.gigabytes:.2f}",
                f"{(found['embeddings'] * plain['embeddings']).sum(1).mean():.4f}",
            ]
            if load == "photos":
                stock = self.run("openvino", load).results
                row.append(f"{self.work.top1(found['embeddings'], plain['classes']):.1f}")
                row.append(f"{stock['steady'] / found['steady']:.2f}" if "steady" in stock else "")
            yield row

    def print_rates(self, what: str, load: str, contenders: Sequence[str]) -> None:
        header = ["", "per second", "× plain", "start-up, s", "conversion, s", "peak GB", "mean cosine"]
        header += ["top-1", "× stock OpenVINO"] if load == "photos" else []
        title = f"{self.backbone}: {len(getattr(self.work, load)):,} {what}"
        print_table(title, header, self.rates(load, ["plain", "autocast", *contenders]))

    def classify(self, photos: str, cache: Path) -> Run:
        options = [
            "--labels",
            str(self.work.label_file),
            "--backbone",
            self.backbone,
            "--device",
            self.device,
        ]
        return launch(
            [*METAFOOD, "classify", photos, *options, "--out", str(self.fresh_folder() / "out.csv")], cache
        )

    def whole_processes(self, rows: Sequence[str]) -> Iterator[list[str]]:
        plain = self.run("plain", "one-photo")

        def line(name: str, run: Run) -> list[str]:
            figures = (
                run.seconds,
                run.seconds / plain.seconds,
                run.gigabytes,
                run.gigabytes / plain.gigabytes,
            )
            return [name, *(f"{figure:.2f}" for figure in figures)]

        yield line(f"{NAMES['plain']}, one photo", plain)
        if "one-photo" in rows:
            cache, uses = (
                self.fresh_folder(),
                ("first use", "second use, with any conversion", "returning use"),
            )
            for use, photo in zip(uses, self.work.spare_photos, strict=False):
                yield line(f"metafood, one new photo, {use}", self.classify(photo, cache))
        if "again" in rows:
            folder, cache = str(Path(self.work.photos[0]).parent), self.run("auto", "photos").cache
            yield line(
                f"metafood, the same {len(self.work.photos):,} photos again", self.classify(folder, cache)
            )

    def print_rows(self, rows: Sequence[str]) -> None:
        if ours := [contender for row, contender in (("classify", "auto"), ("fast", "fast")) if row in rows]:
            self.print_rates("photos", "photos", ["openvino", *ours])
        if "phone" in rows:
            self.print_rates("12-megapixel JPEGs", "phone_photos", ["auto"])
        if "prompts" in rows:
            self.print_rates("prompts", "prompts", ["auto"])
        if "one-photo" in rows or "again" in rows:
            header = ["", "seconds", "of plain's time", "peak GB", "of plain's memory"]
            print_table(f"{self.backbone}: whole process", header, self.whole_processes(rows))


def print_help_row(cache: Path) -> None:
    run = launch([METAFOOD[0], "-X", "importtime", *METAFOOD[1:], "--help"], cache)
    imported = {line.rpartition("|")[2].strip() for line in run.results["output"].splitlines()}
    verdict = "imports torch" if "torch" in imported else "imports no torch"
    print(f"\n`metafood --help` takes {run.seconds:.2f} s and {verdict}.")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="SETS")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="the sets to draw from (default: all)")
    parser.add_argument("--backbone", action="append", help="repeatable (default: siglip2-b16 and clip-b32)")
    parser.add_argument("--only", action="append", choices=ROWS, help="repeatable (default: every row)")
    parser.add_argument("--photos", type=positive, default=1000, help="default: %(default)s")
    parser.add_argument("--phone-photos", type=positive, default=100, help="default: %(default)s")
    parser.add_argument("--prompts", type=positive, default=2000, help="default: %(default)s")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    options = parser.parse_args()
    rows = options.only or ROWS
    with tempfile.TemporaryDirectory() as scratch:
        work = Workload(options, Path(scratch))
        print(f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, device {options.device}")
        for backbone in options.backbone or ["siglip2-b16", "clip-b32"]:
            Bench(backbone, options.device, work).print_rows(rows)
        if "help" in rows:
            print_help_row(Path(scratch) / "cache")


if __name__ == "__main__":
    run_job(sys.argv[2]) if sys.argv[1:2] == ["--job"] else main()
