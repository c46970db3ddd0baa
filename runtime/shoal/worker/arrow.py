"""Arrow data, without the parts of its buffers that a slice leaves out.

pyarrow's own pickles hand over their buffers out of band, so they are read in place. But the
pickle of a slice holds every buffer whole: a row of a table would be stored as the table.
"""

from __future__ import annotations

from typing import Any

import pyarrow

_PADDING_BYTES = 1024


def reduce_arrow(obj: Any) -> Any:
    """A table is pickled as its columns, so those come here in their turn."""
    if isinstance(obj, pyarrow.Array):
        return _trimmed(obj).__reduce__()
    # An array of an extension type may be of any module's class, and would not come here.
    if isinstance(obj, pyarrow.ChunkedArray) and any(map(_is_wasteful, chunks := obj.chunks)):
        return pyarrow.chunked_array([*map(_trimmed, chunks)], obj.type).__reduce__()
    if isinstance(obj, pyarrow.RecordBatch) and any(map(_is_wasteful, columns := obj.columns)):
        trimmed = [*map(_trimmed, columns)]
        return pyarrow.RecordBatch.from_arrays(trimmed, schema=obj.schema).__reduce__()
    return NotImplemented


def _is_wasteful(array: Any) -> bool:
    """A copy is not worth making to save less than an eighth."""
    whole_bytes: int = array.get_total_buffer_size()
    try:
        return whole_bytes > _PADDING_BYTES and whole_bytes * 7 > array.nbytes * 8
    except pyarrow.ArrowException:  # it cannot measure every type
        return False


def _trimmed(array: Any) -> Any:
    return pyarrow.concat_arrays([array]) if _is_wasteful(array) else array
