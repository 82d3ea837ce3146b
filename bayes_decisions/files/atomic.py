"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayes_decisions.errors import InputError


def destination(path: str | os.PathLike[str]) -> Path:
    """The file that writing to `path` would make or replace, with ``~`` and links followed."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file's name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    return target


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write to, which takes the place of `path` if the block ends without an error.

    Otherwise nothing is left behind, and a file that was at `path` is untouched. The scratch path has the
    same name, so a writer that goes by the extension works. A replaced file keeps its permissions.
    """
    target = destination(path)
    try:
        # Beside the target, since a rename is atomic only within one file system.
        folder = tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
    with folder:
        scratch = Path(folder.name, Path(path).name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
