"""Fail on a broken link, an unrendered formula, an image without alt text, or a need for the network."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup


def read_page(path: Path) -> BeautifulSoup:
    # Listings hold no link or formula to check, and most of the book's tags.
    text = re.sub(r"<pre\b.*?</pre>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return BeautifulSoup(text, "html.parser")


def faults_of(path: Path, page: BeautifulSoup, anchors: dict[Path, set[str]]) -> Iterator[str]:
    for tag in page.select("[href], [src]"):
        link = urlsplit(str(tag.get("href") or tag.get("src") or ""))
        if link.netloc and tag.name != "a":
            yield f"<{tag.name}> loads {link.geturl()} from the network"
        if link.scheme or link.netloc:
            continue
        target = (path.parent / unquote(link.path)).resolve() if link.path else path
        lost_anchor = link.fragment and target in anchors and unquote(link.fragment) not in anchors[target]
        if not target.exists() or target.suffix in (".ipynb", ".md") or lost_anchor:
            yield f"broken link {link.geturl()}"
    for image in page.select("img"):
        if not image.get("alt", "").strip():
            yield "an image has no alt text; display it with views.teaching.show"
    for formula in page.select(".tex"):
        yield f"unrendered formula {formula.text[:60]!r}"
    for text in page.select_one("main").find_all(string=re.compile(r"\$|\\[a-z]{2}")):
        if not text.find_parent(["math", "code", "script", "style"]):
            yield f"unrendered formula {text[:60]!r}"


def main() -> None:
    book = Path(sys.argv[1]).resolve()
    pages = {path: read_page(path) for path in sorted(book.rglob("*.html"))}
    anchors = {path: {tag["id"] for tag in page.find_all(id=True)} for path, page in pages.items()}
    faults = [
        f"{path.relative_to(book)}: {fault}"
        for path, page in pages.items()
        for fault in faults_of(path, page, anchors)
    ]
    for sheet in book.rglob("*.css"):
        remote = re.findall(r"""(?:@import\s*|url\()["']?((?:https?:)?//[^"')]+)""", sheet.read_text("utf-8"))
        faults += [f"{sheet.relative_to(book)}: loads {url} from the network" for url in remote]
    print(*faults, f"{len(pages)} pages, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults) or not pages)


if __name__ == "__main__":
    main()
