"""The three SQL engines, each able to load an Arrow table and run a query."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import psycopg
import pyarrow as pa
import pytest
from external_programs import require_program


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


class Engine:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load_table(self, name, table):
        self.connection.execute(f"DROP TABLE IF EXISTS {quote_identifier(name)}")
        columns = ", ".join(
            f"{quote_identifier(field.name)} {self.get_sql_type(field.type)}"
            for field in table.schema
        )
        self.connection.execute(f"CREATE TABLE {quote_identifier(name)} ({columns})")
        self.insert_rows(
            quote_identifier(name), [*zip(*map(self.to_python_values, table.columns), strict=True)]
        )

    def run_query(self, query):
        """Return the names of the result's columns, and its rows."""
        cursor = self.connection.execute(query)
        return [column[0] for column in cursor.description], cursor.fetchall()


class DuckDB(Engine):
    def load_table(self, name, table):
        self.connection.execute(f"DROP TABLE IF EXISTS {quote_identifier(name)}")
        self.connection.register("arrow_table", table)
        self.connection.execute(f"CREATE TABLE {quote_identifier(name)} AS FROM arrow_table")


class SQLite(Engine):
    def get_sql_type(self, arrow_type):
        if pa.types.is_string(arrow_type):
            return "TEXT COLLATE NOCASE"  # the query must still distinguish Oslo from OSLO
        return "REAL" if pa.types.is_floating(arrow_type) else "NUMERIC"

    def to_python_values(self, column):
        if pa.types.is_duration(column.type):
            return column.cast(pa.int64()).to_pylist()
        if pa.types.is_temporal(column.type):
            texts = column.cast(pa.string()).to_pylist()
            has_zone = getattr(column.type, "tz", None) not in (None, "UTC")
            return [f"{text[:-2]}:{text[-2:]}" if text and has_zone else text for text in texts]
        return [
            float(value) if isinstance(value, Decimal) else value for value in column.to_pylist()
        ]

    def insert_rows(self, name, rows):
        placeholders = ", ".join("?" * len(rows[0]))
        self.connection.executemany(f"INSERT INTO {name} VALUES ({placeholders})", rows)


class PostgreSQL(Engine):
    def get_sql_type(self, arrow_type):
        if pa.types.is_timestamp(arrow_type):
            return "timestamptz" if arrow_type.tz else "timestamp"
        names = {"string": "text", "bool": "boolean", "double": "float8", "float": "real"}
        names |= {"halffloat": "real", "uint64": "numeric", "decimal": "numeric", "date": "date"}
        names |= {"time": "time", "duration": "interval", "": "bigint"}
        return next(name for prefix, name in names.items() if str(arrow_type).startswith(prefix))

    def to_python_values(self, column):
        return column.to_pylist()

    def insert_rows(self, name, rows):
        with self.connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def find_postgresql_directory():
    """Debian installs the server's executables outside the PATH."""
    return require_program("initdb", Path("/usr/lib/postgresql").glob("*/bin")).resolve().parent


@pytest.fixture(scope="session")
def postgresql_socket():
    """Start a private server, and yield the directory of its socket."""
    bin_directory = find_postgresql_directory()
    user = "nobody" if os.geteuid() == 0 else None  # the server will not run as root

    with tempfile.TemporaryDirectory() as directory:  # pytest's paths are too long for a socket

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(directory, user)
        run_program(
            "initdb", "--no-sync", "--auth=trust", "--username=tests", "--locale=C", "-E", "UTF8"
        )
        settings = f"-k {directory} -p 5432 -c listen_addresses= -c fsync=off -c jit=off"
        run_program("pg_ctl", "--wait", "--log", f"{directory}/log", "-o", settings, "start")
        try:
            yield directory
        finally:
            run_program("pg_ctl", "--wait", "--mode=immediate", "stop")


@pytest.fixture(scope="session", params=["duckdb", "postgresql", "sqlite"])
def engine(request):
    """Connections use a zone other than UTC, to detect a query that depends on the zone."""
    if request.param == "sqlite":
        engine = SQLite("sqlite", sqlite3.connect(":memory:"))
    elif request.param == "duckdb":
        engine = DuckDB("duckdb", duckdb.connect(config={"threads": 1}))
    else:
        directory = request.getfixturevalue("postgresql_socket")
        address = {"host": directory, "port": 5432, "user": "tests", "dbname": "postgres"}
        engine = PostgreSQL("postgresql", psycopg.connect(**address, autocommit=True))
    with closing(engine.connection):
        if request.param != "sqlite":
            engine.connection.execute("SET TimeZone = 'Asia/Kolkata'")
        yield engine
