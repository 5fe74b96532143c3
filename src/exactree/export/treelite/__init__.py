"""A model in Treelite's format, which GPU servers and tree compilers read."""

from exactree.errors import ExportError, format_install_hint

try:
    from exactree.export.treelite.model import to_treelite
except ModuleNotFoundError as error:
    raise ExportError(
        f"The Treelite export requires the package {error.name}. {format_install_hint('treelite')}."
    ) from error

__all__ = ["to_treelite"]
