import pytest

from shoal.model.yaml_text import UnreadableYaml, read_yaml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_yaml_is_read_however_it_was_saved(encoding):
    assert read_yaml("\ufeffa:\r\n  b: é\r\n".encode(encoding)) == {"a": {"b": "é"}}


def test_a_merged_key_may_be_overridden_wherever_the_mapping_is_used_first():
    text = "a: {b: &inner {<<: {x: 1, y: 1}, x: 2}}\nc: {<<: *inner, y: 3}"
    assert read_yaml(text) == {"a": {"b": {"x": 2, "y": 1}}, "c": {"x": 2, "y": 3}}


def test_keys_and_times_stay_as_written():
    text = "{NO: 2024-01-01T10:00:00Z, OFF: 12:30, 010: x}"
    assert read_yaml(text) == {"NO": "2024-01-01T10:00:00Z", "OFF": "12:30", "010": "x"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("env_vars: {A: a}\npip: [x]\n'env_vars': {B: b}", "line 3: the key 'env_vars' appears"),
        ("<<:\n  a: 1\n  a: 2", "line 3: the key 'a' appears twice"),
        ("a:\xa0b\nc: d".encode("utf-16"), "line 1 has a no-break space"),
        ("a: 1\n---\nb: 2", "line 2: expected a single document"),
        (b"a: 1\nb: caf\xe9\n", "line 2: the text is not UTF-8"),
        ("a: 1".encode("utf-16-le"), "U\\+0000.*UTF-8"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_place(data, message):
    with pytest.raises(UnreadableYaml, match=message):
        read_yaml(data)
