"""Compile an editable install's bytecode, as pip does for any other install.

Where PYTHONDONTWRITEBYTECODE is set, as in many images, every process of every `init` would
otherwise compile the runtime again, which takes longer than the rest of the start.
"""

import compileall
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileEditable(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            compileall.compile_dir(Path(self.root, "runtime"), quiet=2)
