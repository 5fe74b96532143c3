"""Assembles the ONNX model from the inputs, the traversal and the prediction formula."""

from functools import cached_property

import numpy as np
import onnx
import pyarrow as pa
from onnx import helper

from exactree.data import Target
from exactree.data.arrow_types import get_storage_type
from exactree.data.conversion import to_numpy_dtype
from exactree.errors import ExportError
from exactree.export.column_names import get_offset_name, get_output_suffixes
from exactree.export.expression import Op, Term, sort_topologically
from exactree.export.onnx.builder import GraphBuilder, make_value_info
from exactree.export.onnx.inputs import OUTPUT_NAMES, ROW_DIMENSION, InputEncoder
from exactree.export.onnx.traversal import TraversalLoop
from exactree.export.prediction import build_prediction_formula
from exactree.model import Model, Predictor
from exactree.model.outputs import split_outputs

_OPSET_VERSIONS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8
_OPERATORS = {
    Op.ADD: "Add",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.MIN: "Min",
    Op.MAX: "Max",
    Op.POWER: "Pow",
}


def to_onnx(model: Model) -> onnx.ModelProto:
    encoder = InputEncoder(Predictor(model))
    input_infos = encoder.make_value_infos()
    offset_name = ""
    if (offset := model.schema.offset) is not None:
        offset_name = get_offset_name(offset.column)
        while offset_name in {"", *OUTPUT_NAMES, *(info.name for info in input_infos)}:
            offset_name += "_"
        input_infos.append(make_value_info(offset_name, np.float64, ROW_DIMENSION))
    graph = GraphBuilder(info.name for info in input_infos)
    translator = _TermTranslator(graph, TraversalLoop(graph, model, encoder), offset_name)
    output_infos, suffixes = [], get_output_suffixes(model.schema.target)
    for output, suffix in zip(split_outputs(model), suffixes, strict=True):
        prediction, outputs = build_prediction_formula(output)
        terms = [prediction, *outputs] if model.is_classifier else [prediction]
        result, *probabilities = translator.translate_terms(terms)
        output_infos += _add_outputs(graph, output.schema.target, suffix, result, probabilities)
    return helper.make_model(
        graph.build_graph(input_infos, output_infos),
        opset_imports=[helper.make_opsetid(*item) for item in _OPSET_VERSIONS.items()],
        ir_version=_IR_VERSION,
        producer_name="exactree",
    )


def _add_outputs(
    graph: GraphBuilder, target: Target, suffix: str, prediction: str, probabilities: list[str]
) -> list[onnx.ValueInfoProto]:
    prediction_name, probabilities_name = (name + suffix for name in OUTPUT_NAMES)
    if not probabilities:
        graph.add_node("Identity", [prediction], [prediction_name])
        return [make_value_info(prediction_name, np.float64, ROW_DIMENSION)]
    classes = _build_class_array(target)
    graph.add_node("Gather", [classes, graph.add_cast(prediction, np.int64)], [prediction_name])
    columns = [graph("Unsqueeze", probability, [1]) for probability in probabilities]
    graph.add_node("Concat", columns, [probabilities_name], axis=1)
    return [
        make_value_info(prediction_name, classes.dtype, ROW_DIMENSION),
        make_value_info(probabilities_name, np.float64, ROW_DIMENSION, len(classes)),
    ]


def _build_class_array(target: Target) -> np.ndarray:
    """ONNX has no temporal or decimal types, so such classes are integers, as the inputs are."""
    arrow_type = get_storage_type(target.type)
    if pa.types.is_string(arrow_type) or pa.types.is_boolean(arrow_type):
        return np.asarray(target.classes)
    has_dtype = pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)
    try:
        return np.array(target.categories, to_numpy_dtype(arrow_type) if has_dtype else np.int64)
    except OverflowError as error:
        raise ExportError(
            "The classes need more than 64 bits, which no ONNX type has. "
            "Convert the target to strings, and fit again."
        ) from error


class _TermTranslator:
    def __init__(self, graph: GraphBuilder, traversal: TraversalLoop, offset_name: str) -> None:
        self._graph, self._traversal, self._offset_name = graph, traversal, offset_name

    def translate_terms(self, results: list[Term]) -> list[str]:
        names: dict[Term, str] = {}
        for term in sort_topologically(results):
            names[term] = self._add_term(term, [names[argument] for argument in term.arguments])
        return [self._graph("Expand", names[term], self._traversal.row_shape) for term in results]

    @cached_property
    def _leaves(self) -> list[str]:
        return self._traversal.add_leaves()

    @cached_property
    def _fractional_sums(self) -> str:
        return self._traversal.add_fractional_sums()

    def _add_term(self, term: Term, arguments: list[str]) -> str:
        graph = self._graph
        match term.op:
            case Op.CONSTANT:
                return graph.add_constant(term.attribute)
            case Op.OFFSET:
                return self._offset_name
            case Op.LEAF_VALUE:
                tree_index, node_values = term.attribute
                return graph("Gather", node_values, self._leaves[tree_index])
            case Op.FRACTIONAL_SUM:
                tree_index, class_code = term.attribute
                return graph("GatherND", self._fractional_sums, (class_code, tree_index))
            case Op.LOOKUP:
                return graph("Gather", term.attribute, graph.add_cast(arguments[0], np.int64))
            case Op.IF_LESS:
                return graph("Where", graph("Less", *arguments[:2]), *arguments[2:])
            case Op.INDEX_OF:
                return self._add_index_of(arguments[0], arguments[1:])
        return graph(_OPERATORS[term.op], *arguments)

    def _add_index_of(self, value: str, candidates: list[str]) -> str:
        graph, result = self._graph, self._graph.add_constant(0.0)
        for index, candidate in reversed([*enumerate(candidates)]):
            result = graph("Where", graph("Equal", value, candidate), float(index), result)
        return result
