"""Print each dependency at its lower bound, as constraints for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))
for requirement in project["project"]["dependencies"]:
    print(*re.match(r"([\w-]+)>=([\d.]+)", requirement).groups(), sep="==")
