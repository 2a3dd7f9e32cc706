"""Fail if the built book has a broken link or a formula that was not rendered."""

import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup


def faults_of(path: Path, pages: dict[Path, BeautifulSoup]) -> list[str]:
    page, faults = pages[path], []
    for tag in page.select("[href], [src]"):
        link = urlsplit(str(tag.get("href") or tag.get("src") or ""))
        if link.scheme or link.netloc:
            continue
        target = (path.parent / unquote(link.path)).resolve() if link.path else path
        lost_anchor = link.fragment and target in pages and not pages[target].find(id=unquote(link.fragment))
        if not target.exists() or target.suffix == ".ipynb" or lost_anchor:
            faults.append(f"broken link {link.geturl()}")
    prose = (
        text
        for text in page.select_one("main").find_all(string=True)
        if not text.find_parent(["math", "code", "pre", "script", "style"])
    )
    return faults + [
        f"unrendered formula {text[:60]!r}" for text in prose if re.search(r"\$|\\[a-z]{2}", text)
    ]


def main() -> None:
    files = sorted(Path(sys.argv[1]).resolve().rglob("*.html"))
    pages = {path: BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser") for path in files}
    faults = [f"{path.name}: {fault}" for path in pages for fault in faults_of(path, pages)]
    print(*faults, f"{len(pages)} pages, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults) or not pages)


if __name__ == "__main__":
    main()
