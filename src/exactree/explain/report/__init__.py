"""The report: one HTML file that holds its own style, script and data."""

from exactree.explain.report.page import render_page, write_page

__all__ = ["render_page", "write_page"]
