"""Public names change only on purpose. After adding one, run `python tests/public_names.py`."""

import difflib

import public_names
import pytest
import reference

pytestmark = pytest.mark.once


def changes(path, now):
    lines = difflib.unified_diff(path.read_text("utf-8").splitlines(), now.splitlines(), n=0)
    return "\n".join(list(lines)[2:])


def test_the_public_names_are_the_promised_ones():
    assert not (found := changes(public_names.LIST, public_names.listing())), f"{__doc__}\n{found}"


def test_the_reference_is_current():
    assert not (found := changes(reference.PAGE, reference.page())), f"{__doc__}\n{found}"
