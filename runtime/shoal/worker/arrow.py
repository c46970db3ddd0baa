"""Arrow data, without the parts of its buffers that a slice leaves out.

pyarrow's own pickles hand over their buffers out of band, so they are read in place. But the
pickle of a slice holds every buffer whole: a row of a table would be stored as the table.
"""

from __future__ import annotations

from typing import Any

import pyarrow
from pyarrow import types

_PADDING_BYTES = 1024


def reduce_arrow(obj: Any) -> Any:
    """A table is pickled as its columns, and a column as its arrays: each comes here in turn."""
    if isinstance(obj, pyarrow.Array):
        return _trimmed(obj).__reduce__()
    # An array of an extension type may be of any module's class, and would not come here.
    if isinstance(obj, pyarrow.ChunkedArray) and _is_extension(obj.type):
        return pyarrow.chunked_array([*map(_trimmed, obj.chunks)], obj.type).__reduce__()
    if isinstance(obj, pyarrow.RecordBatch) and any(map(_is_extension, obj.schema.types)):
        columns = [*map(_trimmed, obj.columns)]
        return pyarrow.RecordBatch.from_arrays(columns, schema=obj.schema).__reduce__()
    return NotImplemented


def _is_extension(kind: Any) -> bool:
    return isinstance(kind, pyarrow.BaseExtensionType)


def _trimmed(array: Any) -> Any:
    """Numbers and tensors, which are most of the bytes, are trimmed without a copy."""
    kind = array.type
    if _is_extension(kind):
        return pyarrow.ExtensionArray.from_storage(kind, _trimmed(array.storage))
    if array.get_total_buffer_size() <= _PADDING_BYTES:
        return array
    if (types.is_integer(kind) or types.is_floating(kind)) and not array.null_count:
        width = kind.byte_width
        values = array.buffers()[1].slice(array.offset * width, len(array) * width)
        return pyarrow.Array.from_buffers(kind, len(array), [None, values])
    if not _is_wasteful(array):
        return array
    if types.is_fixed_size_list(kind) and kind.list_size and not array.null_count:
        return type(array).from_arrays(_trimmed(array.flatten()), type=kind)
    if (types.is_list(kind) or types.is_large_list(kind)) and not array.null_count:
        offsets = array.offsets.to_numpy()
        return type(array).from_arrays(offsets - offsets[0], _trimmed(array.flatten()), type=kind)
    return pyarrow.concat_arrays([array])


def _is_wasteful(array: Any) -> bool:
    """Less than an eighth is not worth saving."""
    try:
        return bool(array.get_total_buffer_size() * 7 > array.nbytes * 8)
    except pyarrow.ArrowException:  # it cannot measure every type
        return False
