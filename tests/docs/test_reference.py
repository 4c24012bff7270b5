"""The reference covers every public name, and says what the docstrings say."""

import pytest

from public_api import MODULES, entries
from reference_pages import FOLDER, pages

pytestmark = pytest.mark.slow


def test_every_public_name_and_member_is_described():
    missing = []
    for module in MODULES:
        for entry in entries(module):
            described = [entry, *(member for member in entry.members if not member.is_enum_member)]
            missing += [each.origin for each in described if not each.docstring]
    assert missing == []


def test_the_pages_are_current():
    written = {page.name: page.read_text() for page in FOLDER.iterdir()}
    assert written == pages(), "run `python docs/reference_pages.py`"
