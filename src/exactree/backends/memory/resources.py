"""The CPU cores and memory available to this process."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple


class _CgroupFiles(NamedTuple):
    limits: tuple[str, ...]
    usage: str
    page_cache_keys: tuple[str, ...]  # in memory.stat; `usage` includes this reclaimable memory


_CGROUP_ROOT, _PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEMORY_FILES = (
    _CgroupFiles(  # cgroups v2
        limits=("memory.max", "memory.high"),
        usage="memory.current",
        page_cache_keys=("active_file", "inactive_file"),
    ),
    _CgroupFiles(  # cgroups v1
        limits=("memory.limit_in_bytes",),
        usage="memory.usage_in_bytes",
        page_cache_keys=("total_active_file", "total_inactive_file"),
    ),
)


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: -1 is every core, -2 all but one, and None is within OpenMP's limit."""
    if n_jobs is None:
        return min([_count_usable_cores(), *_iter_openmp_limits()])
    return n_jobs if n_jobs > 0 else max(_count_usable_cores() + 1 + n_jobs, 1)


def get_free_memory() -> int:
    """Return the bytes of host memory that this process can still allocate."""
    import psutil

    return max(min([psutil.virtual_memory().available, *_iter_free_cgroup_bytes()]), 0)


def _iter_free_cgroup_bytes() -> Iterator[int]:
    """Yield the bytes below each memory limit of this process's cgroup and of its ancestors."""
    for directory in _iter_cgroup_directories("memory"):
        for files in _MEMORY_FILES:
            for limit in _read_integers(directory, *files.limits):
                yield limit - _read_used_bytes(directory, files)


def _read_used_bytes(directory: Path, files: _CgroupFiles) -> int:
    """Return the memory that all of a cgroup's processes use, excluding the page cache."""
    statistics = dict(map(str.split, _read_optional_file(directory / "memory.stat").splitlines()))
    page_cache_bytes = sum(int(statistics.get(key, 0)) for key in files.page_cache_keys)
    return max(int(_read_optional_file(directory / files.usage) or 0) - page_cache_bytes, 0)


def _read_optional_file(path: Path) -> str:
    return path.read_text().strip() if path.is_file() else ""


@cache
def _count_usable_cores() -> int:
    """Respect affinity and container quotas. Importing joblib for this slows every command."""
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for directory in _iter_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


def _iter_openmp_limits() -> Iterator[int]:
    """Yield the limits of OMP_NUM_THREADS, which joblib sets in workers, and of threadpoolctl."""
    outer_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outer_limit.isdecimal() and int(outer_limit):
        yield int(outer_limit)
    if "sklearn" in sys.modules:  # it loads the OpenMP runtime that threadpoolctl controls
        yield from (runtime.num_threads for runtime in _find_openmp_runtimes())


@cache
def _find_openmp_runtimes() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp").lib_controllers


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its ancestors, in v1 and v2."""
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup = PurePosixPath(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / each for each in (cgroup, *cgroup.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the numbers in the files that exist. "max" and -1, for no limit, are omitted."""
    texts = (path.read_text() for name in names if (path := directory / name).is_file())
    return [int(word) for text in texts for word in text.split() if word.isdigit()]
