"""A wheel has only the packages that pyproject.toml lists, which an editable install would hide."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_folder_of_source_is_a_listed_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in listed["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(listed["packages"])
