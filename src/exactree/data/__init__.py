"""Converts any input to typed columns and a schema. No other layer reads tables or data files.

source         a table, array or set of files that is open but has not been read
column values  one column as it was read: an Arrow chunked array, or a NumPy or CuPy array
ticks          the unscaled integer that stores a decimal or a temporal value: 19.99 is 1999
storage value  a value as it is stored: text, a boolean, a number or ticks
code           a category's index in `Feature.categories`
"""

from exactree.data.columns import Column
from exactree.data.io.dispatch import select_rows
from exactree.data.io.writer import write_table
from exactree.data.prediction_reader import Batch, open_batches, read_labeled_batches
from exactree.data.roles import ColumnRoles
from exactree.data.schema import Feature, FeatureKind, Schema, Target
from exactree.data.training_data import TrainingData
from exactree.data.training_reader import read_training_data

__all__ = [
    "Batch",
    "Column",
    "ColumnRoles",
    "Feature",
    "FeatureKind",
    "Schema",
    "Target",
    "TrainingData",
    "open_batches",
    "read_labeled_batches",
    "read_training_data",
    "select_rows",
    "write_table",
]
