import pytest

from sse_machine._json import parse_lazy_object


def test_a_lazy_object_is_a_mapping():
    fields = parse_lazy_object(b'{"a": [1], "b": null}')
    assert len(fields) == 2 and dict(fields) == {"a": [1], "b": None}
    assert "b" in fields and fields.get("c", 3) == 3


@pytest.mark.parametrize(
    ("value", "read"), [(b"1e999", float("inf")), (b'"a\xff"', "a\N{REPLACEMENT CHARACTER}")]
)
def test_a_field_that_msgspec_refuses_is_still_read(value, read):
    assert parse_lazy_object(b'{"a": %b}' % value)["a"] == read
