import configparser

from helpers import ROOT

import tfcore


def test_every_package_is_listed_and_none_has_a_generic_name():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = [
        path.parent.relative_to(ROOT) for top in ("tfcore", "trainers") for path in (ROOT / top).rglob("__init__.py")
    ]
    expected = {".".join(folder.parts).replace("trainers", "tfcore_trainers") for folder in folders}
    assert set(config["options"]["packages"].split()) == expected


def test_every_public_name_loads_and_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in tfcore.__all__ if name not in manual or not getattr(tfcore, name).__doc__] == []
