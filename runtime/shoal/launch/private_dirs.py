"""Folders that only this user can enter."""

import os
import stat

RUNTIME_DIR_VARIABLE = "SHOAL_RUNTIME_DIR"


def private_dir(parent: str) -> str:
    """This user's own folder in one that others can write to."""
    path = os.path.join(parent, f"shoal-{os.geteuid()}")
    os.makedirs(parent, exist_ok=True)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        pass
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise PermissionError(f"{path} must be a folder that belongs to you. Remove it.")
    if found.st_mode & 0o077:
        os.chmod(path, 0o700)
    return path


def runtime_dir() -> str:
    """Not under TMPDIR, which differs between the shells of one user."""
    return private_dir(os.environ.get(RUNTIME_DIR_VARIABLE) or "/tmp")
