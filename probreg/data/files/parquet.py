"""Stream Parquet files, which carry their own names and types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from probreg.data.files.header import positions, tidy
from probreg.errors import ProbregError, listing

BATCH_CELLS = 1 << 20


class Parquet:
    """One file's names, types and size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.open() as file:
            schema, meta = file.schema_arrow, file.metadata
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            names = ["" if name in index else tidy(name) for name in schema.names]
        self.columns = {name: schema.field(at) for name, at in positions(names, path).items()}
        self.rows = meta.num_rows
        encoded = sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
        self.nbytes = max(encoded, 8 * meta.num_rows * meta.num_columns)

    @contextmanager
    def open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Read in small pieces, or a whole row group of any size is held at once.
            with pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, ValueError) as error:
            raise ProbregError(
                f"{self.path} cannot be read as Parquet. It may be truncated or damaged: write or "
                f"copy it again. ({str(error).strip()})"
            ) from None


def tables(files: Sequence[Parquet], keys: Sequence[dict[str, str]]) -> Iterator[pa.Table]:
    """Make one pass, with one schema for all files."""
    parts = [
        (file, {name: file.columns[key] for name, key in own.items()})
        for file, own in zip(files, keys, strict=True)
        if file.rows  # the types of an empty part are often wrong
    ]
    if not parts:
        raise ProbregError(f"{files[0].path} has no rows of data. Export it again.")
    types = {name: _common(name, [fields[name].type for _, fields in parts]) for name in keys[0]}
    size = max(BATCH_CELLS // max(len(types), 4), 1024)
    for file, fields in parts:
        with file.open() as opened:
            for batch in opened.iter_batches(size, columns=[f.name for f in fields.values()]):
                table = pa.Table.from_batches([batch.select([])])
                for name, field in fields.items():
                    table = table.append_column(name, _as(batch[field.name], types[name]))
                yield table


def _common(name: str, types: list[pa.DataType]) -> pa.DataType:
    if not all(map(pa.types.is_dictionary, types)):
        types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    try:
        schemas = [pa.schema({name: kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise ProbregError(
            f"Column {name!r} has different types in different files: "
            f"{listing(sorted({str(kind) for kind in types}))}. Write them with one type."
        ) from None


def _as(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type != kind:
        values = values.cast(kind, safe=not pa.types.is_floating(kind))
    if kind in (pa.float32(), pa.float64()) and (nan := pc.is_nan(values)).true_count:
        return pc.if_else(nan, None, values)
    return values
