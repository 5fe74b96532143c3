"""Arrow tables, datasets, scanners and streams, and any object with `__arrow_c_stream__`."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from exactree.data.io.conditions import Condition
from exactree.data.io.fragment import Fragment, wrap_in_tables
from exactree.data.io.row_filter import build_pushdown_expression
from exactree.data.validation import translate_read_errors


class TableFragment(Fragment):
    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        super().__init__(table.schema, "the table", table.num_rows)
        self._table = table if isinstance(table, pa.Table) else pa.Table.from_batches([table])

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        return [self._table.select(names)]


class StreamFragment(Fragment):
    """A stream, which can be read only once."""

    def __init__(self, stream: Any) -> None:
        with translate_read_errors("the stream as a table"):
            is_reader = isinstance(stream, pa.RecordBatchReader)
            self._reader = stream if is_reader else pa.RecordBatchReader.from_stream(stream)
        super().__init__(self._reader.schema, "the stream")

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        return wrap_in_tables(batch.select(names) for batch in self._reader)


class ScannerFragment(Fragment):
    def __init__(self, scanner: Any) -> None:
        super().__init__(scanner.projected_schema, "the dataset")
        self._scanner = scanner

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        return wrap_in_tables(_scan_batches(self._scanner, names))


class DatasetFragment(Fragment):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.schema, "the dataset")
        self._dataset = dataset
        if getattr(getattr(dataset, "format", None), "default_extname", None) == "parquet":
            self.is_columnar = True
            with translate_read_errors(self.description):
                self.n_rows = dataset.count_rows()

    def skip_unmatched(self, condition: Condition) -> None:
        self._dataset = self._dataset.filter(build_pushdown_expression(condition, self.schema))

    def iter_tables(self, names: list[str], batch_size: int | None) -> Iterable[pa.Table]:
        limits = {"batch_size": batch_size, "batch_readahead": 1, "fragment_readahead": 1}
        scanner = self._dataset.scanner(columns=names, **(limits if batch_size else {}))
        return wrap_in_tables(_scan_batches(scanner, names))


def _scan_batches(scanner: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    from exactree.data.io.arrow_files import check_int96_range

    schema, checked_paths = scanner.dataset_schema, set()
    # A computed or renamed column may be derived from any other.
    inputs = set(names) if set(names).issubset(schema.names) else set(schema.names)
    timestamps = {field.name for field in schema if pa.types.is_timestamp(field.type)} & inputs
    for batch, file in scanner.scan_batches():
        if timestamps and hasattr(file, "row_groups") and file.path not in checked_paths:
            checked_paths.add(file.path)
            check_int96_range(file, timestamps)
        yield batch.select(names)
