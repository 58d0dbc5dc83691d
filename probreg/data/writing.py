"""Writing a file so that it is either whole or untouched, and never takes the place of data."""

import errno
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from probreg.errors import ProbregError

PathLike = str | os.PathLike[str]
_DATA_ENDINGS = (
    *(".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".sas7bcat", ".xpt"),
)


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ProbregError(
            f"A file is given by its path, such as 'model.json', not by a {type(path).__name__}."
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on "~$book")


def check_not_an_input(path: PathLike, inputs: Collection[Path]) -> None:
    """Refuse a path that is one of some files, by whatever name or link."""
    with _explaining_errors(path):
        target = as_path(path)
        if target.is_file() and any(file.exists() and target.samefile(file) for file in inputs):
            raise ProbregError(
                f"Writing {os.fspath(path)!r} would overwrite an input. Choose another name."
            )


def check_output(path: PathLike, inputs: Collection[Path]) -> None:
    """Refuse, before any work is done, a path that a model or a report must not or cannot take."""
    check_not_an_input(path, inputs)
    with _explaining_errors(path):
        target = as_path(path)
        if target.is_file() and target.name.lower().endswith(_DATA_ENDINGS):
            raise ProbregError(
                f"Writing {os.fspath(path)!r} would overwrite a data file. Choose another name."
            )
        if not _is_stream(target):
            with _draft(target.resolve()) as draft:
                draft.touch()


@contextmanager
def replacing(path: PathLike) -> Iterator[TextIO]:
    """Open a UTF-8 draft beside `path`, which takes its place once the block has succeeded."""
    target = as_path(path)
    with _explaining_errors(path):
        if _is_stream(target):
            with target.open("w", encoding="utf-8", newline="") as file:
                yield file
            return
        target = target.resolve()
        with _draft(target) as draft:
            with draft.open("x", encoding="utf-8", newline="") as file:
                if target.is_file():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)


def _is_stream(target: Path) -> bool:
    return target.is_char_device() or target.is_fifo()  # such as /dev/stdout


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "It is a folder")
    draft = target.parent / f".probreg-{secrets.token_hex(6)}.tmp"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _explaining_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(repr(os.fspath(path)), error) from None


def cannot_write(what: str, error: OSError) -> ProbregError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = "Free some space, or choose another disk."
    else:
        advice = "Choose a file in a folder that exists and that you may write to."
    return ProbregError(f"Cannot write {what}: {error.strerror or error}. {advice}")
