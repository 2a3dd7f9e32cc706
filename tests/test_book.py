"""What the book says of the code is true."""

import ast
import json
import pkgutil
import re
import shlex
from pathlib import Path

import pytest
import yaml

from metafood_nb.cli.arguments import build_parser

ROOT = Path(__file__).parent.parent


def prose(notebook):
    cells = json.loads((ROOT / "nbs" / notebook).read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


@pytest.mark.parametrize(("paper", "last"), [("MetaFood", 213), ("IOTA", 16)])
def test_every_equation_has_a_function(paper, last):
    table = prose("results/equations.ipynb").split(f"## {paper}\n")[1].split("\n## ")[0]
    covered = set()
    for numbers, function in re.findall(r"^\| (\d[^|]*)\|.*\[`(.+?)`\]", table, re.MULTILINE):
        assert callable(pkgutil.resolve_name(f"metafood_nb.{function}"))
        for first, final in re.findall(r"(\d+)(?:–(\d+))?", numbers):
            covered.update(range(int(first), int(final or first) + 1))
    assert covered == set(range(1, last + 1))


def test_every_notebook_is_a_chapter_or_a_module_for_the_appendix():
    listed = re.findall(r"[\w/-]+\.ipynb", str(yaml.safe_load((ROOT / "_quarto.yml").read_text())["book"]))
    notebooks = [path.relative_to(ROOT / "nbs").as_posix() for path in (ROOT / "nbs").rglob("*.ipynb")]
    assert len(listed) == len(set(listed)) and set(listed) <= set(notebooks)
    for name in set(notebooks) - set(listed):
        if not re.search(r"(^|/)[_.]", name):
            assert "#| default_exp" in (ROOT / "nbs" / name).read_text(encoding="utf-8"), name


def test_the_first_cell_is_a_title_and_a_subtitle():
    for path in (ROOT / "nbs").rglob("*.ipynb"):
        if path.parent.name != "_templates":
            title = "".join(json.loads(path.read_text(encoding="utf-8"))["cells"][0]["source"])
            assert re.fullmatch(r"# .+\n+> .+\n*", title), path


def test_every_command_in_the_docs_parses():
    pages = [prose(path) for path in (ROOT / "nbs").rglob("*.ipynb")] + [(ROOT / "README.md").read_text()]
    commands = re.findall(r"^(?:\.venv/bin/)?metafood (.+)$", "\n".join(pages), re.MULTILINE)
    assert len(commands) > 15
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).command


def imported_parts(path, parts):
    package = ("metafood_nb", *path.relative_to(ROOT / "metafood_nb").parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            for alias in node.names:
                names = (*base, *filter(None, (node.module or "").split(".")), alias.name)
                if names[0] == "metafood_nb":
                    yield parts.index(names[1])


def test_imports_point_only_up_the_architectures_table():
    table = prose("architecture.ipynb").split("| module | job |")[1].split("\n\n")[0]
    parts = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)/?`", row.split("|")[1])]
    loose = {path.stem for path in (ROOT / "metafood_nb").glob("[!_]*.py")}
    assert len(loose) <= 10
    for path in (ROOT / "metafood_nb").rglob("*.py"):
        if path.stem in ("__init__", "_modidx"):
            continue
        own = parts.index(path.relative_to(ROOT / "metafood_nb").parts[0].removesuffix(".py"))
        assert [parts[part] for part in imported_parts(path, parts) if part > own] == [], path
