import textwrap
from functools import partial

import pytest

from aliased import output_of
from shoal.compat.folder import write_folder


@pytest.fixture
def aliased(tmp_path):
    """Runs source code with the alias on its path, and returns the lines that it prints."""
    write_folder(tmp_path / "alias")
    return partial(output_of, first_on_path=tmp_path / "alias")


@pytest.fixture
def without_wheel(aliased):
    """Like `aliased`, as if Ray's wheel were not installed."""
    hide = "import shoal.compat.wheel; shoal.compat.wheel._find = lambda: None\n"
    return lambda source: aliased(hide + textwrap.dedent(source))
