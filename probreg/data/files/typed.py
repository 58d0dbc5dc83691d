"""Parquet, Stata, SPSS and SAS files, which carry their own names and types."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probreg.data.codebook import Codebook
from probreg.data.columns import as_written
from probreg.data.files.cells import CellBatch, File, cast, clean, is_number, is_text, reading, tidy
from probreg.data.files.options import ReadOptions
from probreg.data.files.paths import PARQUET, PROGRAMS, has
from probreg.errors import ProbregError, listing

BATCH_CELLS = 1 << 20
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"
_SHEET_ROWS = 1 << 20  # a longer table cannot come from a spreadsheet with totals
# Formats of dates, with what they count. Stata's years stay numbers.
_SAS_DAYS = "(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(NL|WEEK|WORD)?DAT[EX]|(E|B|IS)8601DA"
_SAS_DAYS += "|DAY|MON(YY|TH|NAME)|YYMON|YEAR|QTR|JULIAN"
_SAS_SECONDS = "DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY)|NLDATM|(E|B|IS)8601D[NTXZ]"
_DATE_UNITS = {
    "Stata": {"%t[cC].*": "ms", "%t?d.*": "D", "%tm.*": "M", "%tq.*": "3M", "%th.*": "6M"},
    "SPSS": {"[AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR": "s"},
    "SAS": {_SAS_DAYS: "D", _SAS_SECONDS: "s"},
}


class Typed(File):
    """One file, with the keys of its folders, such as year=2024, as more columns."""

    def __init__(self, path: Path, keys: dict[str, pa.Scalar], options: ReadOptions) -> None:
        super().__init__(str(path), options, is_typed=True)
        self._content = path if has(path, PARQUET) else self._as_parquet(path)
        with reading(path, "Parquet", ValueError), pq.ParquetFile(self._content) as file:
            schema = file.schema_arrow
            self.rows = file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self.nbytes = max(sum(g.total_byte_size for g in groups), 8 * self.rows * len(schema))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self._keys = {name: key for name, key in keys.items() if name not in schema.names}
        self.fields = list(map(as_written, schema))
        self.fields += [pa.field(name, key.type) for name, key in self._keys.items()]
        self.names = ["" if field.name in index else tidy(field.name) for field in self.fields]

    def batches(self, positions: Collection[int]) -> Iterator[CellBatch]:
        text = {i for i, field in enumerate(self.fields) if is_text(field.type)}
        searched = text.difference(positions) if self.may_hold_totals else set()
        wanted = {str(i): self.fields[i].name for i in sorted({*positions, *searched})}
        coded = {wanted[str(i)] for i in searched}.difference(self._keys)
        # Read in small pieces, or a whole row group of any size is held at once.
        how = {"buffer_size": 1 << 20, "pre_buffer": False, "read_dictionary": coded}
        line = 1
        with reading(self.origin, "Parquet"), pq.ParquetFile(self._content, **how) as file:
            size = max(BATCH_CELLS // max(len(wanted), 4), 1024)
            for batch in file.iter_batches(size, columns=list(wanted.values())):
                for name, key in self._keys.items():
                    batch = batch.append_column(name, pa.repeat(key, len(batch)))
                columns = {position: batch[name] for position, name in wanted.items()}
                yield CellBatch(self, pa.table(columns | {"line": line + np.arange(len(batch))}))
                line += len(batch)

    def _as_parquet(self, path: Path) -> pa.Buffer:
        """Convert a Stata, SPSS or SAS file in memory. Every kind of missing code becomes null."""
        import pyreadstat

        program = PROGRAMS[suffix := path.suffix.lower()]
        function = {".zsav": "read_sav", ".xpt": "read_xport"}.get(suffix, f"read_{suffix[1:]}")
        how = {"encoding": self.options.encoding, "disable_datetime_conversion": True}
        with reading(path, program, Exception):  # the damage decides what is raised
            frame, about = getattr(pyreadstat, function)(str(path), **how)
        labels = about.variable_value_labels
        catalogs = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
        if program == "SAS" and (catalog := next(filter(Path.exists, catalogs), None)):
            with reading(catalog, "a SAS catalog", Exception):
                known = pyreadstat.read_sas7bcat(str(catalog))[1].value_labels
            formats = about.variable_to_label.items()  # each ends in its width, as SEX8. does
            labels = {name: known.get(text.rstrip(".0123456789")) for name, text in formats}
        for name, stored in about.readstat_variable_types.items():
            values = frame[name].mask(frame[name] == "").infer_objects()
            if codebook := Codebook.of(values, labels.get(name)):
                self.codebooks[tidy(name)] = codebook
                values = codebook.categorical(values)
            elif stored != "string":
                values = values.astype(np.float32) if stored == "float" else values
                values = _dated(values, program, about.original_variable_types[name] or "")
            frame[name] = values
        return pa.py_buffer(frame.to_parquet(index=False))


def open_typed(root: Path, paths: list[Path], options: ReadOptions) -> list[Typed]:
    """Open the files that have rows. The types of an empty part are often wrong."""
    folder_keys = _keys([path.parent.relative_to(root) for path in paths])
    files = [Typed(path, keys, options) for path, keys in zip(paths, folder_keys, strict=True)]
    for file in files if sum(file.rows for file in files) <= _SHEET_ROWS else ():
        file.numeric = {i for i, field in enumerate(file.fields) if is_number(field.type)}
    return [file for file in files if file.rows] or files


def common_type(name: str, files: Sequence[Typed]) -> pa.DataType:
    types = [file.fields[file.position(name)].type for file in files]
    if not all(map(pa.types.is_dictionary, types)):
        types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    try:
        schemas = [pa.schema({name: kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise ProbregError(
            f"Column {name!r} has different types in different files: "
            f"{listing(sorted(set(map(str, types))))}. Write them with one type, labelled alike."
        ) from None


def _keys(folders: list[Path]) -> list[dict[str, pa.Scalar]]:
    """Give each folder's keys. PyArrow's datasets refuse one that the files hold too."""
    pairs = [dict(name.split("=", 1) for name in f.parts if "=" in name) for f in folders]
    columns = {}
    for name in dict.fromkeys(name for folder in pairs for name in folder):
        keys = clean(pa.array([unquote(folder.get(name, "")) for folder in pairs]), (_NO_KEY,))
        readings = (cast(keys, kind) for kind in (pa.int64(), pa.float64(), pa.date32()))
        lossless = (v for v in readings if v and len(v.unique()) == len(keys.unique()))
        columns[unquote(name)] = next(lossless, keys)
    return [{name: keys[row] for name, keys in columns.items()} for row in range(len(folders))]


def _dated(values: pd.Series, program: str, shown_as: str) -> pd.Series | np.ndarray:
    """Read numbers as dates if their format says so. pyreadstat knows few of the formats."""
    origin = np.datetime64("1582-10-14" if program == "SPSS" else "1960")
    if re.match("%-?tw", shown_as):  # 52 weeks a year, each from 1 January
        years, weeks = np.divmod(values.to_numpy(float), 52)
        return (origin + years.astype("m8[Y]")).astype("M8[ms]") + weeks.astype("m8[W]")
    for pattern, unit in _DATE_UNITS[program].items():
        if re.fullmatch(rf"({pattern})[\d.]*", shown_as.replace("%-", "%")):
            counts, unit = (np.round(values * 1000), "ms") if unit == "s" else (values, unit)
            return (origin + counts.to_numpy(float).astype(f"m8[{unit}]")).astype("M8[ms]")
    return values
