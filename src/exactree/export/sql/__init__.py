"""A model as one SELECT on a table's raw columns."""

from exactree.export.sql.query import to_sql

__all__ = ["to_sql"]
