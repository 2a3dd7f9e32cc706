"""Write the Markdown that Quarto renders: a page for each chapter, and one appendix for the rest."""

import itertools
import json
import posixpath
import re
import shutil
from pathlib import Path

from book_cells import page_text

NOTEBOOKS, STAGE, APPENDIX = Path("nbs"), Path("_proc"), "source.md"
INTRODUCTION = (
    "Each part below is one notebook in `nbs/`, with its code folded. None is needed to follow the chapters. "
    "To call the package, start from the [reference](reference.md); to find your way through it, start from "
    "[the architecture](architecture.md)."
)


def outside_code(text: str, pattern: str, replace) -> str:
    """`re.sub` on Markdown, leaving fenced blocks as they are."""
    either = rf"^(?P<fence>`{{3,}})(?s:.*?)^(?P=fence)$|{pattern}"
    return re.sub(either, lambda hit: hit[0] if hit["fence"] else replace(hit), text, flags=re.MULTILINE)


def anchor(notebook: str) -> str:
    return notebook.removesuffix(".ipynb").replace("/", "-")


def page_of(notebook: str, chapters: list[str]) -> str:
    return notebook.replace(".ipynb", ".md") if notebook in chapters else f"{APPENDIX}#{anchor(notebook)}"


def read(notebook: str, chapters: list[str]) -> tuple[str, str, str]:
    """A notebook's title, subtitle and body, with its links leading to pages."""
    first, *cells = json.loads((NOTEBOOKS / notebook).read_text(encoding="utf-8"))["cells"]
    title, subtitle = re.fullmatch(r"# (.+)\n+> (.+)\n*", "".join(first["source"])).groups()
    listing = notebook not in chapters

    def relinked(link: re.Match) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(notebook), link["path"]))
        section = link["section"] if target in chapters else ""
        return f"](/{page_of(target, chapters)}{section})"

    pattern = r"\]\((?P<path>[\w./-]+\.ipynb)(?P<section>[^)]*)\)"
    return title, subtitle, outside_code(page_text(cells, listing), pattern, relinked)


def write(page: str, title: str, subtitle: str, body: str) -> None:
    (STAGE / page).parent.mkdir(parents=True, exist_ok=True)
    heading = f"---\ntitle: {json.dumps(title)}\nsubtitle: {json.dumps(subtitle)}\n---\n\n"
    (STAGE / page).write_text(heading + body, encoding="utf-8")


def appendix(listings: list[str], chapters: list[str]) -> str:
    sections = [INTRODUCTION]
    by_folder = sorted(listings, key=posixpath.split)
    for folder, notebooks in itertools.groupby(by_folder, key=posixpath.dirname):
        sections.append(f"## `{folder}/` {{#folder-{folder}}}" if folder else "## Top level")
        for notebook in notebooks:
            title, subtitle, body = read(notebook, chapters)
            sections += [f"### {title} {{#{anchor(notebook)}}}", f"`nbs/{notebook}`. {subtitle}"]
            sections.append(outside_code(body, r"^#(?=#+ )", lambda _: "###"))
    return "\n\n".join(sections)


def main() -> None:
    contents = Path("_quarto.yml").read_text(encoding="utf-8")
    chapters = re.findall(r"[\w/-]+\.ipynb", contents)
    shutil.copytree(NOTEBOOKS, STAGE, ignore=shutil.ignore_patterns("*.ipynb", "[_.]*"), dirs_exist_ok=True)
    (STAGE / "_quarto.yml").write_text(contents.replace(".ipynb", ".md"), encoding="utf-8")
    for notebook in chapters:
        write(page_of(notebook, chapters), *read(notebook, chapters))
    notebooks = (path.relative_to(NOTEBOOKS).as_posix() for path in NOTEBOOKS.rglob("*.ipynb"))
    listings = [name for name in notebooks if name not in chapters and not re.search(r"(^|/)[_.]", name)]
    write(APPENDIX, "The source", "The rest of the package, folder by folder.", appendix(listings, chapters))


if __name__ == "__main__":
    main()
