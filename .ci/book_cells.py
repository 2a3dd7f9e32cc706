"""How a notebook's cells read as a page. The book shows saved outputs, so building it runs no code."""

import ast
import html
import itertools
import re

DIRECTIVE = re.compile(r"^#\| *([\w-]+):? *(.*)\n?", re.MULTILINE)
DRAWS = re.compile(r"(?<![\w.])(?<!def )(show|slider)\(")
SOLUTION, FIGURE = "Solution", "Code for this figure"


def directives(cell: dict) -> dict[str, str]:
    return dict(DIRECTIVE.findall("".join(cell["source"])))


def code_of(cell: dict) -> str:
    return DIRECTIVE.sub("", "".join(cell["source"])).strip()


def result_first(cell: dict) -> str | None:
    """The title of a cell's fold, if its output matters more than its code."""
    if not cell.get("outputs"):
        return None
    if directives(cell).get("code-summary") == SOLUTION:
        return SOLUTION
    return FIGURE if DRAWS.search(code_of(cell)) else None


def only_imports(cell: dict) -> bool:
    return (
        cell["cell_type"] == "code"
        and code_of(cell).startswith(("import ", "from "))
        and all(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(code_of(cell)).body)
    )


def fenced(text: str, kind: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{{{kind}}}\n{text.rstrip()}\n{fence}"


def folded(title: str, code: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{fenced(code, '.python')}\n\n</details>"


def output_text(output: dict) -> str:
    data = {kind: "".join(value) for kind, value in output.get("data", {}).items()}
    if "text/markdown" in data:
        return data["text/markdown"]
    if "text/html" in data:
        return fenced(data["text/html"], "=html")
    if "image/png" in data:  # it has no alt text, which check_book.py reports
        return fenced(f'<img src="data:image/png;base64,{data["image/png"].strip()}">', "=html")
    text = data.get("text/plain") or "".join(output["text"])
    return fenced(f'<pre class="output">{html.escape(text.rstrip())}</pre>', "=html")


def cell_parts(cell: dict, listing: bool) -> list[tuple[str | None, str]]:
    """A cell as pairs: the title of a fold and its code, or None and Markdown."""
    if cell["cell_type"] == "markdown":
        return [(None, "".join(cell["source"]))]
    options, code = directives(cell), code_of(cell)
    outputs = [(None, output_text(output)) for output in cell["outputs"]]
    if "hide" in options or not code:
        return []
    if options.get("echo") == "false":
        return outputs
    if title := result_first(cell):
        lead = [(None, "You should find:")] if title == SOLUTION else []
        return [*lead, *outputs, (title, code)]
    if options.keys() & {"export", "exporti"} or (listing and "exports" in options):
        return [("Source" if listing else "Supporting code", code), *outputs]
    if "code-fold" in options:
        return [(options.get("code-summary", "Code"), code), *outputs]
    return [(None, fenced(code, ".python")), *outputs]


def page_text(cells: list[dict], listing: bool) -> str:
    """The cells as Markdown. All imports share one fold, and so do neighbouring folds of one title."""
    parts = [part for cell in cells if not only_imports(cell) for part in cell_parts(cell, listing)]
    if imports := "\n\n".join(code_of(cell) for cell in cells if only_imports(cell)):
        # They join a listing's first fold, and end a chapter, out of the reader's way.
        first = next((at for at, (title, _) in enumerate(parts) if title == "Source"), len(parts))
        parts.insert(first, ("Source" if listing else "Imports for this chapter", imports))
    blocks = []
    for title, group in itertools.groupby(parts, key=lambda part: part[0]):
        texts = [text for _, text in group]
        blocks.append(folded(title, "\n\n\n".join(texts)) if title else "\n\n".join(texts))
    return "\n\n".join(blocks) + "\n"
