"""`exactree info`."""

import platform
from typing import Any

import exactree
from exactree.cli import options
from exactree.cli.console import print_json, print_lines, print_table
from exactree.errors import BackendError
from exactree.utils.strings import pluralize


def info(as_json: options.Json = False) -> None:
    """List the backends and the GPU, and why any backend is unavailable.

    \b
    Examples:
      exactree info
      exactree info --json
    """
    from exactree.backends import BACKEND_NAMES
    from exactree.backends.memory import resources

    n_cores, free_bytes = resources.count_threads(None), resources.get_free_memory()
    backends = {name: _get_backend_status(name) for name in BACKEND_NAMES}
    fastest = next(name for name in BACKEND_NAMES if backends[name]["available"])
    if as_json:
        versions = {"version": exactree.__version__, "python": platform.python_version()}
        print_json(
            versions
            | {"cores": n_cores, "free_bytes": free_bytes, "auto": fastest, "backends": backends}
        )
        return
    print_lines(f"exactree {exactree.__version__}, Python {platform.python_version()}")
    print_lines(f"{pluralize(n_cores, 'core')}, {free_bytes / 2**30:.1f} GiB of memory free", "")
    rows = [
        [name, "yes" if status["available"] else "no", status["detail"]]
        for name, status in backends.items()
    ]
    print_table(["backend", "available", ""], rows, "<<<")
    print_lines("", f"--backend auto uses {fastest} for large tables.")


def _get_backend_status(name: str) -> dict[str, Any]:
    from importlib.metadata import version

    from exactree.backends import create_backend
    from exactree.backends.cuda import describe_device

    try:
        create_backend(name, 1).close()
        detail = describe_device() if name == "cuda" else f"version {version(name)}"
    except BackendError as error:
        return {"available": False, "detail": str(error)}
    return {"available": True, "detail": detail}
