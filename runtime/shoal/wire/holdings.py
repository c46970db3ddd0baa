"""What a process says of the stored objects that it keeps alive. Loaded only when someone asks."""

from msgspec import Struct

from shoal.model.ids import ObjectId


class Line(Struct, frozen=True):
    file: str
    line: int
    function: str = ""
    code: str = ""


class Variable(Struct, frozen=True):
    name: str  # with the attributes that lead on from it, as in `self.cache`
    scope: str  # such as "a global of /app/main.py"
    type: str
    changed_at: tuple[Line, ...] = ()  # found in the source, by its name


class Held(Struct, array_like=True, gc=False):
    id: ObjectId
    size_bytes: int  # these two are known only to its owner
    made_by: str
    reason: str
    variable: int  # these two are indexes, or -1
    line: int


class Holdings(Struct):
    pid: int
    role: str
    records_lines: bool
    objects: list[Held] = []
    variables: list[Variable] = []
    lines: list[Line] = []
    views: list[tuple[int, int, int]] = []  # a variable, its buffers in the store and their bytes
    left_out: int = 0  # objects, none of them larger than those listed
