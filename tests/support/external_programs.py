"""Programs that some tests run, and that `make test` does not install."""

import os
import shutil
from pathlib import Path

import pytest


def require_program(name, extra_directories=()):
    """Return the program's path. If it is absent, skip, or fail if EXACTREE_REQUIRE_PROGRAMS=1."""
    search_path = os.pathsep.join([*os.get_exec_path(), *map(str, extra_directories)])
    if path := shutil.which(name, path=search_path):
        return Path(path)
    return _skip_or_fail(f"`{name}` is not on the PATH.")


def require_file(path, fix):
    """Return `path`. If it is absent, skip or fail as `require_program` does."""
    return path if path.is_file() else _skip_or_fail(f"{path} does not exist. {fix}")


def _skip_or_fail(reason):
    is_required = os.environ.get("EXACTREE_REQUIRE_PROGRAMS") == "1"
    return (pytest.fail if is_required else pytest.skip)(reason)
