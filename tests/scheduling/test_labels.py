import pytest

from shoal.scheduling.labels import check_labels, check_selector, matches


@pytest.mark.parametrize(
    ("condition", "when_a", "when_c", "when_absent"),
    [
        ("a", True, False, False),
        ("!a", False, True, True),
        ("in(a,b)", True, False, False),
        ("in(b, a)", True, False, False),
        ("!in(a,b)", False, True, True),
        ("exists()", True, True, False),
        ("!exists()", False, False, True),
    ],
)
def test_each_operator(condition, when_a, when_c, when_absent):
    selector = check_selector({"zone": condition})
    assert matches(selector, {"zone": "a"}) is when_a
    assert matches(selector, {"zone": "c"}) is when_c
    assert matches(selector, {"other": "a"}) is when_absent


def test_every_condition_must_hold():
    selector = check_selector({"zone": "a", "disk": "!hdd"})
    assert matches(selector, {"zone": "a", "disk": "ssd"})
    assert not matches(selector, {"zone": "a", "disk": "hdd"})


def test_an_empty_value_matches_only_an_empty_label():
    assert matches(check_selector({"spot": ""}), check_labels({"spot": ""}))
    assert not matches(check_selector({"spot": ""}), {})


def test_the_order_of_a_selector_does_not_matter():
    assert check_selector({"a": "1", "x.io/b": "2"}) == check_selector({"x.io/b": "2", "a": "1"})


@pytest.mark.parametrize("condition", ["!", "in()", "in(a,)", "IN(a)", "x y", "-x", "é", "x" * 64])
def test_a_malformed_condition_is_refused_by_name(condition):
    with pytest.raises(ValueError, match=r"selector value .* for 'zone'"):
        check_selector({"zone": condition})


@pytest.mark.parametrize("check", [check_labels, check_selector])
@pytest.mark.parametrize("key", ["", "a b", "/a", "a/", "a/b/c", "x..io/a", "k" * 64])
def test_a_malformed_key_is_refused_by_name(check, key):
    with pytest.raises(ValueError, match=f"key {key!r}"):
        check({key: "v"})


@pytest.mark.parametrize("check", [check_labels, check_selector])
@pytest.mark.parametrize("wrong", [{"a": 1}, {1: "a"}, ["a"], "a=b"])
def test_only_dicts_of_strings_are_accepted(check, wrong):
    with pytest.raises(TypeError, match="string"):
        check(wrong)


def test_a_node_s_label_cannot_be_an_operator():
    with pytest.raises(ValueError, match="'!a' for 'zone'"):
        check_labels({"zone": "!a"})
