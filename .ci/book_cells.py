"""The book shows the source itself in place of nbdev's signature tables, so building it runs no code."""

IMPORTS = ("import ", "from ")


def fold_exports(cell) -> None:
    """`exports` cells stand open; other exported cells, and imports, are folded."""
    if cell.cell_type == "raw":  # the front matter: a book hides descriptions
        cell.source = cell.source.replace("\ndescription:", "\nsubtitle:")
    directives = cell.directives_ if cell.cell_type == "code" else {}
    if directives.keys() & {"hide", "default_exp"}:
        del cell["source"]
    elif directives.keys() & {"export", "exporti"} or (
        cell.cell_type == "code" and cell.source.startswith(IMPORTS)
    ):
        summary = "Source" if "def " in cell.source or "class " in cell.source else "Imports"
        cell.source = f"#| code-fold: true\n#| code-summary: {summary}\n{cell.source}"
