import pytest

from shoal.util import debug, log_once
from shoal.util.annotations import Deprecated, DeveloperAPI, PublicAPI, RayDeprecationWarning
from shoal.util.debug import reset_log_once


def test_marks_leave_their_target_as_it_is():
    for mark in (PublicAPI, PublicAPI(stability="beta"), DeveloperAPI, Deprecated(message="Old.")):
        assert mark(abs) is abs


def test_a_deprecated_function_or_class_can_warn_when_it_is_called():
    mark = Deprecated(message="Use another.", warning=True)
    with pytest.warns(RayDeprecationWarning, match="abs is deprecated. Use another."):
        assert mark(abs)(-1) == 1
    with pytest.warns(RayDeprecationWarning, match="Old is deprecated"):
        mark(type("Old", (), {}))()


def test_log_once_is_true_once_until_it_is_reset():
    assert [log_once("key"), log_once("key"), log_once("other")] == [True, False, True]
    reset_log_once("key")
    assert log_once("key")


def test_a_deprecated_property_or_class_method_can_warn():
    class Shelf:
        size = Deprecated("Count them.", warning=True)(property(lambda self: 3))
        make = Deprecated(warning=True)(classmethod(lambda cls: cls))

    with pytest.warns(RayDeprecationWarning, match="Count them."):
        assert Shelf().size == 3
    with pytest.warns(RayDeprecationWarning):
        assert Shelf.make() is Shelf


def test_an_unknown_stability_is_refused():
    with pytest.raises(ValueError, match="not 'gamma'"):
        PublicAPI(stability="gamma")


def test_log_once_can_repeat_after_a_while_or_be_silenced(monkeypatch):
    monkeypatch.setattr(debug, "_PERIOD_S", 0)
    for name in ("_repeat_after_s", "_silenced"):  # so that they are put back
        monkeypatch.setattr(debug, name, getattr(debug, name))
    debug.enable_periodic_logging()
    assert [log_once("again"), log_once("again")] == [True, True]
    debug.disable_log_once_globally()
    assert not log_once("new")
