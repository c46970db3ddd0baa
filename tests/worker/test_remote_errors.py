import dataclasses
import errno
import pickle
import sys
import threading

import pytest

import shoal
from programs import run_script
from shoal import exceptions

pytestmark = pytest.mark.usefixtures("local")


@shoal.remote(max_retries=0)
def throw(make):
    raise make()


def caught(make):
    with pytest.raises(exceptions.RayTaskError) as raised:
        shoal.get(throw.remote(make))
    return raised.value


class Picky(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


class Sealed(Exception):
    def __init_subclass__(cls):
        raise TypeError("no subclasses")


def test_the_traceback_shows_the_user_s_line_and_none_of_shoal_s():
    text = str(caught(lambda: KeyError("k")))
    assert "raise make()" in text
    assert "invoker" not in text


def test_an_error_whose_constructor_differs_from_its_args_keeps_type_and_attributes():
    error = caught(lambda: Picky(7, reason="why"))
    assert isinstance(error, Picky)
    assert (error.code, error.cause.args) == (7, ("7: why",))


def test_an_os_error_keeps_its_number_and_file():
    error = caught(lambda: FileNotFoundError(errno.ENOENT, "gone", "a.txt"))
    assert isinstance(error, FileNotFoundError)
    assert (error.errno, error.filename) == (errno.ENOENT, "a.txt")


def test_an_error_that_holds_something_unpicklable_keeps_its_type():
    error = caught(lambda: ValueError("bad", threading.Lock()))
    assert isinstance(error, ValueError)
    assert error.cause.args[0] == "bad"


def test_an_error_that_cannot_be_subclassed_is_still_the_cause():
    assert type(caught(Sealed).cause).__name__ == "Sealed"


def test_text_that_is_not_unicode_does_not_lose_the_error():
    assert "\\udc80" in str(caught(lambda: ValueError("\udc80")))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups are new in 3.11")
def test_an_exception_group_keeps_its_members():
    error = caught(lambda: ExceptionGroup("two", [KeyError(1), OSError(2)]))  # noqa: F821
    assert [type(each) for each in error.exceptions] == [KeyError, OSError]


def test_an_error_keeps_its_type_through_a_nested_get_and_through_pickle():
    outer = shoal.remote(lambda: shoal.get(throw.remote(lambda: KeyError("deep"))))
    with pytest.raises(KeyError, match="deep") as raised:
        shoal.get(outer.remote())
    again = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(again, KeyError)
    assert str(again) == str(raised.value)


def test_a_result_that_cannot_be_pickled_is_the_task_s_error():
    with pytest.raises(TypeError, match="lock"):
        shoal.get(shoal.remote(lambda: threading.Lock()).remote())


def test_an_argument_that_cannot_be_pickled_is_refused_at_the_call():
    with pytest.raises(TypeError, match=r"arguments of throw.*lock"):
        throw.remote(threading.Lock())


def test_a_frozen_dataclass_keeps_its_type():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    error = caught(lambda: Frozen(7))
    assert isinstance(error, Frozen) and error.code == 7


def test_an_error_that_the_traceback_module_cannot_format_does_not_end_the_worker():
    class Lookup(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    assert "Lookup: " in str(caught(lambda: Lookup("the reason")))


def test_shoal_s_errors_travel_by_name_from_a_program_that_has_not_imported_them(tmp_path):
    source = """
        from shoal.model.errors import OutOfDiskError
        from shoal.worker.serialization import serialize
        print(serialize(OutOfDiskError("full")).to_bytes().hex())
    """
    sent = bytes.fromhex(run_script(tmp_path, source)[0])
    assert type(pickle.loads(sent)) is exceptions.OutOfDiskError
