"""Reading and writing on an S3 server on loopback. No test may contact any other host."""

import os
import socket
import socketserver
import threading
import traceback
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from lakehouse_tables import create_iceberg_table
from pyarrow import fs

import exactree as xt
from benchmarks.large.s3_server import ACCESS_KEY, REGION, SECRET_KEY
from exactree.data import write_table
from exactree.errors import DataError
from exactree.utils import locations


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_directories_and_patterns_are_read(s3, read_columns, shop_table, suffix):
    uris = [f"{s3}/a b/part={index}/data #1.{suffix}" for index in (2, 10)]
    for uri, rows in zip(uris, (shop_table[:4], shop_table[4:]), strict=True):
        write_table(uri, [rows])
    write_table(f"{s3}/a b/_temporary/data.{suffix}", [shop_table])
    expected = shop_table.to_pydict() | {"part": [2] * 4 + [10] * 2}
    for X in (uris, f"{s3}/a b/", f"{s3}/a b/part=*", f"{s3}/**/*#?.{suffix}"):
        assert read_columns(X) == expected
    model = xt.DecisionTreeClassifier().fit(s3, "label")
    assert model.predict(xt.select_rows(s3, "count < 10")).tolist() == ["no", "yes", "no"]
    with pytest.raises(DataError, match="no such file"):
        read_columns(f"{s3}/absent.{suffix}")


def test_a_model_is_saved_and_loaded_without_its_sources_settings(s3, shop_table, tmp_path):
    write_table(f"{s3}/a.parquet", [shop_table])
    pq.write_table(shop_table, tmp_path / "a.parquet")
    xt.DecisionTreeClassifier().fit(s3, "label").save(f"{s3}/m.tree")
    xt.load(f"{s3}/m.tree").save(tmp_path / "remote.tree")
    xt.DecisionTreeClassifier().fit(tmp_path, "label").save(tmp_path / "local.tree")
    assert (tmp_path / "remote.tree").read_bytes() == (tmp_path / "local.tree").read_bytes()


def test_a_failed_write_keeps_the_previous_object(s3, read_columns, shop_table):
    def generate_batches():
        yield shop_table[:1]
        raise KeyboardInterrupt

    write_table(f"{s3}/a.csv", [shop_table])
    with pytest.raises(KeyboardInterrupt):
        write_table(f"{s3}/a.csv", generate_batches())
    assert read_columns(s3) == shop_table.to_pydict()
    with pytest.raises(OSError, match="bucket does not exist"):
        write_table("s3://absent/a.csv", [shop_table])


def test_lakehouse_tables_are_read(s3, read_columns, shop_table, tmp_path, monkeypatch):
    properties = {
        "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "s3.access-key-id": ACCESS_KEY,
        "s3.secret-access-key": SECRET_KEY,
        "s3.region": REGION,
    }
    iceberg = create_iceberg_table(tmp_path, shop_table[:2], warehouse=s3, **properties)
    iceberg.overwrite(shop_table)
    for rows in (shop_table[:2], shop_table):
        write_deltalake(f"{s3}/delta", rows, mode="overwrite", partition_by="city")
    expected = shop_table.sort_by("count")
    for X in (f"{s3}/delta", iceberg.location()):
        assert pa.table(read_columns(X)).sort_by("count") == expected
    for X in (s3, f"{s3}/delta/city=Oslo", f"{s3}/del*/*/*.parquet"):
        with pytest.raises(DataError, match="includes files of the"):
            read_columns(X)
    # A table object has its own credentials.
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "incorrect-secret")
    delta = DeltaTable(f"{s3}/delta", storage_options={"AWS_SECRET_ACCESS_KEY": SECRET_KEY})
    for X in (delta, iceberg):
        assert pa.table(read_columns(X)).sort_by("count") == expected


@pytest.mark.parametrize(
    "template",
    [
        "{s3}/a.parquet",
        "s3://key:{secret}@tables/a.parquet",
        "{s3}/a.parquet?signature={secret}",
        "https://127.0.0.1/a.parquet?signature={secret}",
    ],
)
def test_credentials_never_reach_a_message(s3, read_columns, shop_table, monkeypatch, template):
    write_table(f"{s3}/a.parquet", [shop_table])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "incorrect/secret")
    with pytest.raises(DataError, match=r"credentials|not supported") as error:
        read_columns(template.format(s3=s3, secret=secret))
    assert secret not in "".join(traceback.format_exception(error.value))


def test_a_librarys_message_is_stripped_of_secrets(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "account-key")
    error = OSError("GET /a?sig=abc failed with account-key: <Error><Token>abc</Token></Error>")
    assert locations.summarize_error(error) == "GET /a failed with ***"


class TruncatingProxy(socketserver.BaseRequestHandler):
    """Forwards a connection to the S3 server, and closes it after 400 kB of responses."""

    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(
                target=forward_bytes, args=(self.request, upstream, 10**9), daemon=True
            ).start()
            forward_bytes(upstream, self.request, 400_000)


def forward_bytes(source, destination, max_bytes):
    with suppress(OSError):
        while max_bytes > 0 and (content := source.recv(min(max_bytes, 2**16))):
            destination.sendall(content)
            max_bytes -= len(content)
        destination.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_interrupted_download_is_an_error(s3, read_columns, monkeypatch, suffix):
    write_table(f"{s3}/a.{suffix}", [pa.table({"x": range(200_000)})])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), TruncatingProxy) as proxy:
        proxy.upstream = "127.0.0.1", int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_address[1]}")
        try:
            assert locations.parse_location(f"{s3}/a.{suffix}").read_prefix(4)
            with pytest.raises(DataError, match=f"Cannot read {s3}/a.{suffix}"):
                read_columns(s3)
        finally:
            proxy.shutdown()


@pytest.mark.parametrize(
    ("uri", "arrow_uri"),
    [
        ("gs://bucket", "gs://bucket"),
        (
            "abfs://bucket@account.dfs.core.windows.net",
            "abfss://bucket@account.dfs.core.windows.net",
        ),
    ],
)
def test_other_stores_use_arrows_file_system(
    read_columns, shop_table, tmp_path, monkeypatch, uri, arrow_uri
):
    (tmp_path / "bucket/table").mkdir(parents=True)
    fake_stores = {arrow_uri: (fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket")}
    monkeypatch.setattr(locations, "_connect", fake_stores.get)
    write_table(f"{uri}/table/a.parquet", [shop_table])
    assert read_columns(f"{uri}/table") == read_columns(tmp_path) == shop_table.to_pydict()
