"""Creates lakehouse tables, also with the kinds of delete that their libraries only read."""

import base64
import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.typedef import Record
from pyroaring import BitMap64

_ROARING_MAGIC = 1681511377


def create_iceberg_table(directory, rows, partition_column=None, warehouse=None, **properties):
    uri, warehouse = f"sqlite:///{directory}/catalog.db", warehouse or f"file://{directory}"
    catalog = SqlCatalog("test", uri=uri, warehouse=warehouse, **properties)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.orders", rows.schema)
    if partition_column:
        table.update_spec().add_identity(partition_column).commit()
    table.append(rows)
    return table


def add_position_deletes(table, positions, directory):
    """Delete `positions` of an unpartitioned Iceberg table's only file, without rewriting it."""
    (task,) = table.scan().plan_files()
    path = directory / "deletes.parquet"
    pq.write_table(
        pa.table({"file_path": [task.file.file_path] * len(positions), "pos": positions}), path
    )
    delete_file = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(positions),
        file_size_in_bytes=path.stat().st_size,
    )
    delete_file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as update:
        update.append_data_file(delete_file)


def add_deletion_vector(directory, file_index, positions):
    """Delete `positions` of a file of a Delta table that has one commit, with an inline vector."""
    log = directory / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    file = [action["add"] for action in actions if "add" in action][file_index]
    bitmap = struct.pack("<I", _ROARING_MAGIC) + BitMap64(positions).serialize()
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": len(positions),
    }
    commit = [
        {"remove": {"path": file["path"], "dataChange": True}},
        {"add": file | {"deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
