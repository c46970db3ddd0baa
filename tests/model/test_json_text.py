import pytest

from shoal.model.json_text import read_json


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_json_is_read_however_it_was_saved(encoding):
    assert read_json('{\r\n\t"a": "é"}'.encode(encoding)) == {"a": "é"}


def test_a_byte_order_mark_that_a_shell_passed_on_is_passed_over():
    assert read_json('\ufeff{"a": 1}') == {"a": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"env_vars": {"A": "1", "A": "2"}}', "the key 'A' appears twice"),
        ('{\n"a": 1,\n}', "not JSON.*line [23]"),
        ('{"a": NaN}', "not JSON"),
        ('{"a": "\\ud800"}', "not JSON"),
        (b'{"a": "\xe9"}', "not JSON"),
    ],
)
def test_what_would_be_misread_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        read_json(data)
