"""`ray._private.utils`."""


def format_error_message(exception_message: str, task_exception: bool = False) -> str:
    """A task's traceback loses its first frame, which is that of the code that ran the task."""
    if not task_exception:
        return exception_message
    title, *rest = exception_message.split("\n")
    return "\n".join([title, *rest[2:]])
