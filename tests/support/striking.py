"""Pressing Ctrl-C at every bytecode of Shoal's that a function runs on the main thread."""

import signal
import sys
from pathlib import Path

import shoal
from steering import eventually

_SOURCE = str(Path(shoal.__file__).parent)


def strike_everywhere(function):
    """Runs it once for each place, and once whole. Returns the places, and what it gave then.

    Under the lock all bytecodes are alike, and there are thousands, so there a function is a place.
    """
    struck, is_locked = set(), signal.getsignal(signal.SIGINT).lock._is_owned
    while True:
        armed = True

        def trace(frame, event, _arg):
            nonlocal armed
            if not armed or not frame.f_code.co_filename.startswith(_SOURCE):
                return None
            frame.f_trace_opcodes = True
            place = frame.f_code, None if is_locked() else frame.f_lasti
            if event == "opcode" and place not in struck:
                struck.add(place)
                armed = False
                signal.raise_signal(signal.SIGINT)
            return trace

        try:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 looks at this in `settrace`
            sys.settrace(trace)
            try:
                result = function()
            finally:
                sys.settrace(None)
            if armed:
                return len(struck), result
            eventually(lambda: False)  # the interrupt must not be lost
        except KeyboardInterrupt:
            assert not armed
