"""Reading what faulthandler writes."""

import faulthandler
import sys
from random import Random

from shoal.node.stacks.signalling import parse

CHARS = 'ab ",:;<é\n\x1b日😀'


def test_any_name_comes_back_as_it_was(tmp_path):
    def dump(file):
        faulthandler.dump_traceback(file)
        return sys._getframe().f_lineno - 1

    random = Random(0)
    for _ in range(200):
        name, path = ("".join(random.choices(CHARS, k=random.randint(1, 12))) for _ in range(2))
        dump.__code__ = dump.__code__.replace(co_name=name, co_filename=path)
        with open(tmp_path / "dump", "w") as file:
            line = dump(file)
        threads = parse((tmp_path / "dump").read_text())
        assert (name, path, line) in [frames[-1] for frames in threads if frames]
