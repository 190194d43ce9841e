from dataclasses import fields

import pytest

from actorcache.core.outbox import Outbox


@pytest.mark.parametrize("name", [field.name for field in fields(Outbox)])
def test_anything_in_the_outbox_gets_it_posted(name):
    assert Outbox(**{name: [object()]}) and not Outbox()
