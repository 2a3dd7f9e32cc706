"""After an export: copy the options where they are needed, write the reference page, collapse solutions."""

import ast
import importlib
import json
import re
import textwrap
from dataclasses import fields
from pathlib import Path

from book_cells import result_first

from metafood_nb.inputs.options import Options

PACKAGE = Path("metafood_nb")
OPTIONS = {option.name: option for option in fields(Options)}
PLACEHOLDER = "{options}"


def constructor(node: ast.AST) -> ast.AST:
    return next((each for each in ast.walk(node) if getattr(each, "name", "") == "__init__"), node)


def fill_docstrings(path: Path) -> None:
    source = path.read_text(encoding="utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and PLACEHOLDER in (
            ast.get_docstring(node) or ""
        ):
            names = [each.arg for each in ast.walk(constructor(node).args) if isinstance(each, ast.arg)]
            entries = (f"{name}: {OPTIONS[name].metadata['meaning']}" for name in names if name in OPTIONS)
            lines = (
                textwrap.fill(each, 110, initial_indent=" " * 8, subsequent_indent=" " * 12)
                for each in entries
            )
            source = source.replace(f" {PLACEHOLDER}\n", " " + "\n".join(lines).lstrip() + "\n", 1)
    path.write_text(source, encoding="utf-8")


def write_notebook(path: Path, notebook: dict) -> None:
    path.write_text(
        json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8"
    )


def replace_cell(path: Path, marker: str, rewrite) -> None:
    notebook = json.loads(path.read_text(encoding="utf-8"))
    cell = next(cell for cell in reversed(notebook["cells"]) if marker in "".join(cell["source"]))
    cell["source"] = rewrite("".join(cell["source"])).splitlines(keepends=True)
    write_notebook(path, notebook)


def collapse_code(path: Path) -> None:
    """Jupyter then shows a solution's result, or a figure, without the code."""
    notebook = json.loads(path.read_text(encoding="utf-8"))
    if cells := list(filter(result_first, notebook["cells"])):
        for cell in cells:
            cell["metadata"]["jupyter"] = {"source_hidden": True}
        write_notebook(path, notebook)


def with_parameters(source: str) -> str:
    shared = (option for name, option in OPTIONS.items() if name != "backbone")
    comment = {"width": 110, "initial_indent": "# ", "subsequent_indent": "# "}
    lines = (
        f"{textwrap.fill(each.metadata['meaning'], **comment)}\n{each.name} = {each.default!r}"
        for each in shared
    )
    return source.replace(f"# {PLACEHOLDER}", "\n".join(lines))


def markdown(node: ast.FunctionDef | ast.ClassDef, owner: str = "") -> str:
    parts = [f"### `{owner}.{node.name}`" if owner else f"## `{node.name}`"]
    function = constructor(node)
    if isinstance(function, ast.FunctionDef) and node.name != "Predictions":
        arguments = re.sub(r"^(self|cls)(, )?", "", ast.unparse(function.args))
        arguments = re.sub(r", (?=\*|\w+:)", ",\n    ", re.sub(r"=", " = ", arguments))
        arguments = f"\n    {arguments},\n" if "\n" in arguments else arguments
        returns = f" -> {ast.unparse(function.returns)}" if function is node else ""
        parts.append(f"```python\n{node.name}({arguments}){returns}\n```")
    text = re.sub(r"\n {8}", " ", ast.get_docstring(node) or "")
    text = re.sub(r"^(Args|Attributes):$", "", text, flags=re.MULTILINE).replace(
        "Returns:\n    ", "It returns "
    )
    parts.append(re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE))
    if keys := [
        ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign) and "\n    " not in text
    ]:
        parts.append("```python\n" + "\n".join(keys) + "\n```")
    methods = (each for each in node.body if isinstance(each, ast.FunctionDef) and each.name[0] != "_")
    return "\n\n".join([*parts, *(markdown(each, node.name) for each in methods)])


def reference(_: str) -> str:
    homes = importlib.import_module("metafood_nb")._HOMES
    sections = []
    for name, module in (homes | {"MethodResult": "evaluation", "Metrics": "metrics.summary"}).items():
        tree = ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8"))
        sections.append(markdown([node for node in tree.body if getattr(node, "name", "") == name][-1]))
    return "\n\n".join(["`make export` writes this page from the docstrings.", *sections])


if __name__ == "__main__":
    for module in PACKAGE.rglob("[!_]*.py"):
        fill_docstrings(module)
    for template in (PACKAGE / "data/reports").glob("*.ipynb"):
        replace_cell(template, PLACEHOLDER, with_parameters)
    replace_cell(Path("nbs/reference.ipynb"), "", reference)
    for notebook in Path("nbs").rglob("*.ipynb"):
        collapse_code(notebook)
