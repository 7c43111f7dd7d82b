import collections
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODULES = [path for folder in ("tfcore", "trainers") for path in (ROOT / folder).rglob("*.py")]


def test_no_folder_has_more_than_twelve_modules():
    sizes = collections.Counter(path.parent for path in MODULES)
    assert {folder: size for folder, size in sizes.items() if size > 12} == {}


def test_no_two_modules_of_the_library_share_a_name():
    names = collections.Counter(path.name for path in (ROOT / "tfcore").rglob("*.py"))
    assert {name for name, count in names.items() if count > 1} == {"__init__.py"}
