"""The book's pages are staged as the notebooks say, its check finds faults, and its sliders work offline."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
SLIDERS = ["transport/sinkhorn", "pooling", "refine/graph", "metrics/selective"]


def run(script, *arguments, folder):
    command = [sys.executable, ROOT / ".ci" / script, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("book")
    shutil.copytree(ROOT / "nbs", folder / "nbs", symlinks=True)
    shutil.copy(ROOT / "_quarto.yml", folder)
    assert run("stage_book.py", folder=folder).returncode == 0
    pages = (folder / "_proc").rglob("*.md")
    return {page.relative_to(folder / "_proc").as_posix(): page.read_text(encoding="utf-8") for page in pages}


def test_every_notebook_has_a_page_or_a_part_of_the_appendix(staged):
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        name = path.relative_to(ROOT / "nbs").with_suffix("").as_posix()
        if not any(part[0] in "_." for part in name.split("/")):
            assert (f"{name}.md" in staged) != (f"{{#{name.replace('/', '-')}}}" in staged["source.md"]), name


def test_the_papers_chapters_open_with_a_picture_and_show_their_exercises_results(staged):
    starts = ("primer", "scoring", "textbank", "pooling", "ensembles", "refine/", "transport/", "metrics/")
    for name in (name for name in staged if name.startswith(starts)):
        page = staged[name]
        assert page.index("<img alt=") < page.index("{.python}"), name
        assert page.count("You should find:") == page.count("<summary>Solution<") > 0, name
        assert page.count("<summary>Imports") <= 1, name


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        ('<script src="https://cdn.example/a.js"></script>', "from the network"),
        ('<link rel="stylesheet" href="//cdn.example/a.css">', "from the network"),
        ('<img src="data:,">', "no alt text"),
        ('<a href="#nowhere">here</a>', "broken link"),
        ("<p>$x$</p>", "unrendered formula"),
        ('<span class="tex InlineMath">x</span>', "unrendered formula"),
        ('<a id="a" href="https://example.org">out</a><a href="#a">up</a><img alt="A" src="data:,">', None),
    ],
)
def test_the_check_finds_each_fault(tmp_path, html, fault):
    (tmp_path / "index.html").write_text(f"<main>{html}</main>")
    result = run("check_book.py", ".", folder=tmp_path)
    assert result.returncode == bool(fault) and (fault or "0 faults") in result.stdout


def test_the_check_finds_a_font_that_a_style_sheet_fetches(tmp_path):
    (tmp_path / "index.html").write_text("<main></main>")
    (tmp_path / "theme.css").write_text('@import"https://fonts.example/a";')
    assert "from the network" in run("check_book.py", ".", folder=tmp_path).stdout


def saved_slider(name):
    cells = json.loads((ROOT / "nbs" / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    outputs = (output.get("data", {}) for cell in cells for output in cell.get("outputs", []))
    pages = ("".join(data.get("text/html", "")) for data in outputs)
    return next(page for page in pages if page.startswith('<div class="slider">'))


def test_each_slider_shows_the_frame_that_it_is_moved_to():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()
        tab.set_content("".join(map(saved_slider, SLIDERS)))
        for name, slider in zip(SLIDERS, tab.locator(".slider").all(), strict=True):
            captions = [each.text for each in BeautifulSoup(saved_slider(name), "html.parser")("figcaption")]
            for key, caption in {"Home": captions[0], "ArrowRight": captions[1], "End": captions[-1]}.items():
                slider.locator("input").press(key)
                assert slider.locator("figure:visible figcaption").text_content() == caption
                assert slider.locator("img:visible").evaluate("image => image.naturalWidth") > 0
