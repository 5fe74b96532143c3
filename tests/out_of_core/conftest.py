import os
import tempfile

import psutil
import pytest


@pytest.fixture
def list_scratch_files(tmp_path, monkeypatch):
    """Redirect scratch files to a new directory. Return a function to list them, even unlinked."""
    directory = tmp_path / "scratch"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))

    def list_files():
        links = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
        opened = [os.readlink(link) for link in links if os.path.exists(link)]
        mapped = [region.path for region in psutil.Process().memory_maps()]
        return [*directory.iterdir(), *(path for path in opened + mapped if str(directory) in path)]

    return list_files
