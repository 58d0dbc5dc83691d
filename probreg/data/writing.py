"""Writing a file so that it is either whole or untouched."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from probreg.errors import ProbregError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[TextIO]:
    """Open a UTF-8 draft beside `path`, which takes its place once the block has succeeded."""
    target = Path(path).expanduser()
    try:
        if target.is_char_device() or target.is_fifo():  # such as /dev/stdout
            with target.open("w", encoding="utf-8", newline="") as file:
                yield file
            return
        if (target := target.resolve()).is_dir():
            raise IsADirectoryError(errno.EISDIR, "It is a folder")
        draft = target.parent / f".probreg-{secrets.token_hex(6)}.tmp"
        try:
            with draft.open("x", encoding="utf-8", newline="") as file:
                if target.is_file():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProbregError(
            f"Cannot write {os.fspath(path)!r}: {error.strerror}. Choose a file in a folder "
            "that exists and that you may write to."
        ) from None
