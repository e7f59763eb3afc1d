import re
from pathlib import Path

import argmax


def test_the_changelog_begins_with_the_version_that_the_package_reports():
    changelog = (Path(__file__).parent.parent.parent / "CHANGELOG.md").read_text()
    assert re.findall(r"^## (.*)", changelog, re.MULTILINE)[0] == argmax.__version__
