"""A corrupt or unwritable cache only costs a compilation."""

import errno
import os

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from exactree.backends import numba_cache
from exactree.backends.numba.jit import jit_kernel

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:200] + bytes(len(content) - 400) + content[-200:],
}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def create_kernel(source_path=__file__):
    """Return a kernel as a new process would define it."""
    namespace = {"__name__": "builtins"}
    exec(compile("def double(x): return 2 * x", source_path, "exec"), namespace)
    return jit_kernel(namespace["double"])


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_a_corrupt_file_is_replaced(cache_directory, suffix, corrupt):
    create_kernel()(1)
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert create_kernel()(2) == 4
    kernel = create_kernel()
    assert kernel(3) == 6
    assert kernel.stats.cache_hits.total() == 1


def test_a_full_disk_leaves_no_entry_of_another_signature(cache_directory, monkeypatch):
    create_kernel()(1)
    next(cache_directory.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
    for _ in range(2):  # the second index lookup finds the data file of the integer signature
        assert create_kernel()(1.25) == 2.5


@pytest.mark.parametrize("locator", ["UserProvidedCacheLocator", "UserWideCacheLocator"])
def test_cached_kernels_are_found_in_numbas_directory(cache_directory, monkeypatch, locator):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", locator)
    create_kernel()(1)  # of another package
    assert not numba_cache.has_cached_kernels()
    create_kernel(numba_cache._KERNEL_DIRECTORY / "sort.py")(1)
    assert numba_cache.has_cached_kernels()
    monkeypatch.setattr(numba_cache, "SOURCE_HASH", "modified")
    assert not numba_cache.has_cached_kernels()
