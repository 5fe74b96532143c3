"""Renders the report page from the files in `static`, and writes it."""

import base64
import hashlib
import json
import os
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from exactree.data.io.overwrites import check_not_table
from exactree.explain.report.payload import build_payload
from exactree.explain.rows import LabeledData
from exactree.model import Predictor
from exactree.model.outputs import require_single_output
from exactree.utils.files import atomic_write
from exactree.utils.strings import escape_unprintable

_SCRIPTS = (
    *("dom.js", "layout.js", "box.js", "scene.js", "overview.js", "view.js", "details.js"),
    *("plot.js", "charts.js", "evaluation.js", "controls.js", "main.js"),
)


def render_page(
    predictor: Predictor, data: LabeledData | None, tree_index: int, pos_label: Any = None
) -> str:
    require_single_output(predictor.model, "report")
    script = "\n".join(map(_read_asset, _SCRIPTS))
    payload = build_payload(predictor, data, tree_index, pos_label)
    payload_json = json.dumps(payload, separators=(",", ":"), allow_nan=False)
    return Template(_read_asset("page.html")).substitute(
        title=escape(escape_unprintable(predictor.model.schema.target.name)),
        style=_read_asset("report.css"),
        data=payload_json.replace("<", "\\u003c"),  # so that no name can close the script element
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    check_not_table(path)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(page.encode())


def _read_asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")
