"""Validation of the arguments that the views share."""

from numbers import Integral

from exactree.errors import ParameterError
from exactree.utils.strings import pluralize


def check_index(name: str, index: object, count: int, container: str) -> None:
    if not isinstance(index, Integral) or not 0 <= int(index) < count:
        raise ParameterError(
            f"The {container} has {pluralize(count, name)}, so {name} must be an integer from 0 to "
            f"{count - 1}, not {index!r}."
        )


def check_limit(name: str, limit: object, minimum: int) -> None:
    if limit is not None and (not isinstance(limit, Integral) or int(limit) < minimum):
        raise ParameterError(f"{name} must be an integer >= {minimum} or None, not {limit!r}.")
