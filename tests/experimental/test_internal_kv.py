import pytest

import shoal
from shoal.experimental import internal_kv as kv

pytestmark = pytest.mark.usefixtures("local")


def test_a_value_is_seen_by_tasks_and_kept_unless_overwritten():
    assert kv._internal_kv_put("model", "a") is False
    assert kv._internal_kv_put(b"model", b"b", overwrite=False) is True
    assert shoal.get(shoal.remote(kv._internal_kv_get).remote("model")) == b"a"
    assert kv._internal_kv_put("model", b"") is True
    assert kv._internal_kv_exists("model")


def test_keys_are_listed_and_deleted_by_prefix_within_their_namespace():
    for key in ("run/1", "run/2", "other"):
        kv._internal_kv_put(key, "x", namespace=b"\xff")
    assert kv._internal_kv_list("run/") == []
    assert sorted(kv._internal_kv_list("run/", namespace=b"\xff")) == [b"run/1", b"run/2"]
    assert kv._internal_kv_del("run/", namespace=b"\xff") == 0
    assert kv._internal_kv_del("run/", del_by_prefix=True, namespace=b"\xff") == 2
    assert kv._internal_kv_list("", namespace=b"\xff") == [b"other"]


def test_a_value_must_be_text_or_bytes():
    with pytest.raises(TypeError, match="value must be bytes"):
        kv._internal_kv_put("key", 1)


def test_a_value_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="value has 268435457 bytes, and the limit is 268435456"):
        kv._internal_kv_put("key", bytes(2**28 + 1))
