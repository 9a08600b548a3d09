"""docs/api.md."""

import pytest

import reference


@pytest.mark.parametrize("module", reference.MODULES)
def test_every_public_name_has_a_docstring(module):
    assert [entry.name for entry in reference.entries(module) if not entry.docstring] == []


def test_the_page_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run `make docs`."
