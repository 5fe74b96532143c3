"""Matplotlib figures. Nothing else imports Matplotlib, which is an extra."""

from importlib.util import find_spec

from exactree.errors import format_install_hint

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        f"Plots need Matplotlib. {format_install_hint('plot')}.", name="matplotlib"
    )
