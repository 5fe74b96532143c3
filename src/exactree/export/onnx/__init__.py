"""A model as an ONNX graph of standard operators.

ONNX's tree operators support neither surrogates, fractional instances nor 64-bit integers, so the
graph traverses a table of binary steps in a Loop.
"""

from exactree.errors import ExportError, format_install_hint

try:
    from exactree.export.onnx.model import to_onnx
except ModuleNotFoundError as error:
    raise ExportError(
        f"The ONNX export requires the package {error.name}. {format_install_hint('onnx')}."
    ) from error

__all__ = ["to_onnx"]
