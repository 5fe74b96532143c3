"""One output of a multi-output model, as a model of its own."""

from dataclasses import replace

import numpy as np

from exactree.data.validation import format_list, format_repr
from exactree.errors import ParameterError
from exactree.model.model import CLASS_FRACTIONS, OUTPUT_INDEX, Model
from exactree.utils.scalars import is_integer


def select_output(model: Model, output: str | int) -> Model:
    """Return a model with the same splits and impurities, and the values of one output."""
    target = model.schema.target
    names = [item.name for item in target.all_outputs]
    index = names.index(output) if output in names else output
    if isinstance(index, str) or not is_integer(index) or not 0 <= index < len(names):
        raise ParameterError(
            f"The model has no output {format_repr(output)}. Its outputs are {format_list(names)}."
        )
    if not target.outputs:
        return model
    columns, fit_attributes = target.value_slices[index], {OUTPUT_INDEX: np.array([index])}
    if CLASS_FRACTIONS in model.fit_attributes:
        fit_attributes[CLASS_FRACTIONS] = model.fit_attributes[CLASS_FRACTIONS][columns]
    return replace(
        model,
        schema=replace(model.schema, target=target.outputs[index]),
        trees=tuple(
            tree.replace_node_fields(value=tree.nodes.value[:, columns].copy())
            for tree in model.trees
        ),
        fit_attributes=fit_attributes,
    )


def split_outputs(model: Model) -> list[Model]:
    """Return a model for each output."""
    return [select_output(model, index) for index in range(len(model.schema.target.all_outputs))]


def select_named_output(model: Model, target: str | None) -> Model:
    """Return the output that a command's `--target` names, if the model has several."""
    return select_output(model, target) if target and model.schema.target.outputs else model


def require_single_output(model: Model, operation: str) -> None:
    if outputs := model.schema.target.outputs:
        raise ParameterError(
            f"{operation} requires one output, but the model has {len(outputs):,}. Select one, as "
            f"in model.select_output({format_repr(outputs[0].name)}), or with --target."
        )
