"""The output column names that the SQL export and the commands share. It imports no NumPy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exactree.data import Target


def get_prediction_names(class_names: Sequence[str], suffix: str = "") -> list[str]:
    return [f"prediction{suffix}", *(f"probability{suffix}_{name}" for name in class_names)]


def get_output_suffixes(target: "Target") -> list[str]:
    """Return what distinguishes each output's column names."""
    return [f"_{output.name}" for output in target.outputs] or [""]


def get_leaf_names(n_trees: int, is_single_tree: bool) -> list[str]:
    """Return a name for each column of `apply`'s result."""
    return ["leaf"] if is_single_tree else [f"leaf_{index}" for index in range(n_trees)]


def rename_clashing_columns(kept_names: Sequence[str], result_names: Sequence[str]) -> list[str]:
    """Prefix each kept name that equals a result name with `input_`, until it is unique.

    The result names never change, because scripts rely on them. Comparison ignores case, as SQL
    engines do.
    """
    reserved = {name.casefold() for name in result_names}
    used = reserved | {name.casefold() for name in kept_names}
    new_names = []
    for name in kept_names:
        if name.casefold() in reserved:
            while name.casefold() in used:
                name = f"input_{name}"
            used.add(name.casefold())
        new_names.append(name)
    return new_names


def get_offset_name(column: str | None) -> str:
    """Return the input that holds the offset. `column` is None if the fit was given an array."""
    return "offset" if column is None else column
