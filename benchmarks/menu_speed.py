"""How long does a returning user wait for one new photo with a menu that is new too?

    python benchmarks/menu_speed.py PHOTO [--sizes 30 300] [--runs 3]

Each figure is the quickest of a few whole processes, beside a plain open_clip script on the same menu.
Every run draws another menu from the lexicon and changes the photo a little, so the cache holds neither.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from metafood_nb.encoders.encoder import Encoder
from metafood_nb.knowledge.graph import load_graph

PLAIN = """
import sys, open_clip, torch
from PIL import Image
name, photo, menu = sys.argv[1:]
model, _, preprocess = open_clip.create_model_and_transforms(name)
labels = open(menu, encoding="utf-8").read().splitlines()
text = open_clip.get_tokenizer(name)([f"a photo of {label}, a type of food." for label in labels])
with torch.no_grad():
    image = model.eval().encode_image(preprocess(Image.open(photo))[None], normalize=True)
    print(labels[(image @ model.encode_text(text, normalize=True).T).argmax()])
"""


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 300])
    parser.add_argument("--runs", type=int, default=3)
    arguments, architecture = parser.parse_args(), Encoder().weights.architecture
    names = sorted({dish.known.lower() for dish in load_graph().entries if dish.fame >= 3})
    print("| dishes | ours, s | plain, s | ratio |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, Image.open(arguments.photo) as picture:
        photo, menu = Path(scratch, "photo.png"), Path(scratch, "menu.txt")
        for size in arguments.sizes:
            ours, plain = [], []
            for _ in range(arguments.runs):
                picture.rotate(random.uniform(1, 9)).save(photo)
                menu.write_text("\n".join(random.sample(names, size)), encoding="utf-8")
                ours.append(
                    seconds(Path(sys.executable).with_name("metafood"), "classify", photo, "--labels", menu)
                )
                plain.append(seconds(sys.executable, "-c", PLAIN, architecture, photo, menu))
            print(
                f"| {size} | {min(ours):.1f} | {min(plain):.1f} | {min(ours) / min(plain):.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
