"""Builds an ONNX graph, one operator at a time."""

from collections.abc import Iterable, Sequence
from copy import copy
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphBuilder:
    """Values are referred to by name. No generated name is in `reserved_names`."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        reserved = set(reserved_names)
        self._names = (name for number in count() if (name := f"t{number}") not in reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def create_subgraph(self) -> "GraphBuilder":
        """Return an empty graph that can read this graph's values."""
        subgraph = copy(self)
        subgraph._nodes, subgraph._constants = [], []
        return subgraph

    def generate_name(self) -> str:
        return next(self._names)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node with one output, and return the output's name."""
        return self.add_node(operator, inputs, [self.generate_name()], **attributes)[0]

    def add_node(
        self, operator: str, inputs: Sequence[Any], outputs: list[str], **attributes: Any
    ) -> list[str]:
        """A string in `inputs` names a value, and any other input becomes a constant."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def add_constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), self.generate_name()))
        return self._constants[-1].name

    def add_cast(self, value: str, dtype: type) -> str:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def build_graph(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, "exactree", inputs, outputs, self._constants)


def make_value_info(name: str, dtype: Any, *shape: str | int | None) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)
