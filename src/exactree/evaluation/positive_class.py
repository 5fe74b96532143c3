"""Selects the class whose probability is ranked, and whose rate a segment reports."""

from typing import Any

import numpy as np

from exactree.data.validation import format_list
from exactree.errors import ParameterError
from exactree.model import Model


def resolve_positive_class(model: Model, pos_label: Any) -> int | None:
    """Return the code of `pos_label`, which is a label or its name; None for a regressor.

    The default is scikit-learn's 1 (or True), if that is one of two classes. Otherwise it is the
    rarest class in training, and the last of those in a tie.
    """
    target = model.schema.target
    if target.classes is None:
        if pos_label is not None:
            raise ParameterError("pos_label requires a classifier, but the model is a regressor.")
        return None
    labels, names = target.classes.tolist(), target.get_class_names()
    if pos_label is None:
        if len(labels) == 2 and target.classes.dtype.kind in "biuf" and 1 in labels:
            return labels.index(1)
        fractions = model.compute_training_class_fractions()
        return len(labels) - 1 - int(np.where(fractions > 0, fractions, np.inf)[::-1].argmin())
    for code, (label, name) in enumerate(zip(target.classes, names, strict=True)):
        if pos_label == name if isinstance(pos_label, str) else np.array_equal(pos_label, label):
            return code
    raise ParameterError(f"pos_label must be one of {format_list(names)}, not {pos_label!r}.")
