"""The subset of cuDF's API that exactree calls, over Arrow data, with results in CuPy arrays.

`values` rejects text, as cuDF does, and nulls, as cuDF does for pandas' extension dtypes.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Series:
    iloc = None

    def __init__(self, array, name=None):
        self._array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        self.name, self.shape, self.null_count = name, (len(array),), array.null_count

    def __len__(self):
        return len(self._array)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a host NumPy array is not allowed.")

    @property
    def values(self):
        if self.null_count:
            raise ValueError("Cannot convert a column with nulls to an array.")
        return sys.modules["cupy"].asarray(self._array.to_numpy(zero_copy_only=False))

    @property
    def cat(self):
        return SimpleNamespace(codes=Series(self._array.indices))

    def head(self, row_count):
        return Series(self._array[:row_count])

    def to_arrow(self):
        return self._array

    def isna(self):
        return Series(pc.is_null(self._array))

    def fillna(self, value):
        return Series(pc.fill_null(self._array, value))

    def astype(self, dtype):
        return Series(self._array.cast(dtype))

    def factorize(self):
        encoded = self._array.dictionary_encode()
        return Series(encoded.indices).astype("int64").fillna(-1).values, Series(encoded.dictionary)


class DataFrame:
    def __init__(self, table):
        self._table, self.columns = table, np.array(table.column_names, object)

    def __len__(self):
        return len(self._table)

    def __getitem__(self, name):
        return Series(self._table[name], name)

    def __arrow_c_stream__(self, requested_schema=None):
        raise AssertionError("This would copy the whole frame to the host.")

    @classmethod
    def from_arrow(cls, table):
        return cls(table)

    def items(self):
        return ((name, self[name]) for name in self.columns)
