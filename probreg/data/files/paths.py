"""From a path, a glob or a folder to the files that hold the data."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from probreg.errors import ProbregError

PARQUET = (".parquet", ".pq", ".parq")
PROGRAMS = {".dta": "Stata", ".sav": "SPSS", ".zsav": "SPSS", ".sas7bdat": "SAS", ".xpt": "SAS"}
TYPED = (*PARQUET, *PROGRAMS)
WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls")
_KNOWN = (".csv", ".tsv", ".tab", ".csv.gz", ".tsv.gz", *TYPED, *WORKBOOK)
_FOREIGN = {
    "an SPSS portable file": (".por",),
    "a JSON file": (".json", ".jsonl", ".ndjson"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "an Arrow file": (".feather", ".arrow"),
    "a ZIP archive": (".zip",),
}
# Only the log says which of such a table's files are current.
_LOGS = {"Delta Lake": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


def has(path: Path, endings: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(endings)


def locate(given: str | os.PathLike[str]) -> tuple[Path, list[Path]]:
    """Give the folder where the search began, and the files in order."""
    if not isinstance(given, str | os.PathLike) or not str(given) or "\0" in str(given):
        raise ProbregError(f"{given!r:.80} is not a path. Give a file, a glob or a folder.")
    if "://" in str(given):
        raise ProbregError(f"{given} is not a local file. Download it first.")
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (Path's raises on "~$a.xlsx")
    try:
        root = next(folder for folder in (path, *path.parents) if folder.is_dir())
        files = sorted(set(_search(path, root)))
    except OSError as error:
        raise ProbregError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    if not files:
        raise ProbregError(
            f"No file matches {path}. Check the path. In a folder, only CSV, TSV, Excel, Parquet, "
            "Stata, SPSS and SAS files count. For its subfolders, give a glob such as **/*.csv."
        )
    for name, endings in _FOREIGN.items():
        if foreign := [file for file in files if has(file, endings)]:
            raise ProbregError(f"{foreign[0]} is {name}. Save its table as CSV, Stata or Parquet.")
    if len({(has(file, PARQUET), has(file, TYPED)) for file in files}) > 1:
        raise ProbregError(f"{path} mixes files of different formats. Use a glob for one.")
    if has(files[0], PARQUET) and files != [path]:
        _check_no_log({folder for file in files for folder in file.parents})
    return root, files


def stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _search(path: Path, root: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        _check_no_log({path})
        for child in filter(lambda child: _is_visible(child, path), path.iterdir()):
            if has(child, _KNOWN) or (child.is_dir() and "=" in child.name):
                yield from _search(child, root)
    elif path.exists():
        raise ProbregError(f"{path} cannot be read twice. Save it as a file first.")
    else:
        # Brackets are part of a name, as in "Project [2024]", before they are a set of characters.
        patterns = (str(path.relative_to(root)).replace("[", bracket) for bracket in ("[[]", "["))
        matches = (glob.glob(text, root_dir=root, recursive=True) for text in patterns)  # noqa: PTH207
        for match in map(root.joinpath, next(filter(None, matches), [])):
            is_data = match.is_file() or has(match, PARQUET) or "=" in match.name
            if is_data and match.exists() and _is_visible(match, root):
                yield from _search(match, root)


def _is_visible(path: Path, root: Path) -> bool:
    """Pass over Excel's lock files, Spark's markers and unfinished parts, and hidden files."""
    parts = path.relative_to(root).parts
    folders = parts if path.is_dir() else parts[:-1]
    is_hidden = any(re.fullmatch("[._][^=]*", name) for name in folders)
    return not is_hidden and not re.match(r"~\$|\.|_[^.]*$", path.name)


def _check_no_log(folders: set[Path]) -> None:
    for name, log in _LOGS.items():
        if tables := [folder for folder in folders if any(folder.glob(log))]:
            raise ProbregError(
                f"{tables[0]} is a table of {name}, which keeps old rows beside the current ones. "
                "Load it with its own library, and pass the frame."
            )
