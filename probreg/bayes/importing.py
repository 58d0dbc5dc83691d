"""Importing ArviZ, PyMC and nutpie, which fail if they cannot write to their cache folders."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numba

from probreg.process import ignoring


@contextmanager
def importing() -> Iterator[None]:
    """Surround every import of these libraries, since each may import the others."""
    _provide_caches()
    with ignoring(r"\s*ArviZ is undergoing", FutureWarning):
        yield


@cache
def _provide_caches() -> None:
    """Replace each unusable cache folder by a temporary one, as Matplotlib does for itself."""
    home = _home()
    if not _is_writable(Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")):
        os.environ["XDG_CACHE_HOME"] = _temporary_folder()  # for ArviZ, and Numba's last resort
    if sys.platform == "darwin" and not _is_writable(home / "Library/Caches"):
        os.environ.setdefault("NUMBA_CACHE_DIR", _temporary_folder())
        numba.config.reload_config()
    if not _is_writable(home / ".pytensor"):
        our_flag = f"base_compiledir={shlex.quote(_temporary_folder())}"
        user_flags = os.environ.get("PYTENSOR_FLAGS", "")
        os.environ["PYTENSOR_FLAGS"] = f"{our_flag},{user_flags}"  # the later flag wins


def _home() -> Path:
    try:
        return Path.home()
    except RuntimeError:  # a container's user may have none, and the libraries ask for one
        os.environ["HOME"] = _temporary_folder()
        return Path(os.environ["HOME"])


def _is_writable(folder: Path) -> bool:
    """Tell whether a folder can be written to, or made."""
    folder = folder.absolute()
    for nearest in (folder, *folder.parents):
        if os.access(nearest, os.F_OK):
            return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return False


@cache
def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="probreg-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
