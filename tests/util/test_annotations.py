import pytest

from shoal.util import log_once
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
