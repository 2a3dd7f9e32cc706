"""The book shows the source itself in place of nbdev's signature tables, so building it runs no code."""


def fold_exports(cell) -> None:
    """`exports` cells stand open, and other exported cells are folded."""
    directives = cell.directives_ if cell.cell_type == "code" else {}
    if directives.keys() & {"hide", "default_exp"}:
        del cell["source"]
    elif directives.keys() & {"export", "exporti"}:
        summary = "Source" if "def " in cell.source or "class " in cell.source else "Imports"
        cell.source = f"#| code-fold: true\n#| code-summary: {summary}\n{cell.source}"
