"""If CUDA is unavailable, the error gives the cause and the fix."""

import os
import subprocess
import sys

import pytest

from exactree.backends.cuda import CudaBackend, compiler, describe_device
from exactree.data.columns import Column
from exactree.errors import BackendError

parametrize_entry_points = pytest.mark.parametrize("entry_point", [CudaBackend, describe_device])


def make_failing_function(status=None):
    def raise_error(*arguments):
        error = RuntimeError("first line\nsecond line")
        error.status = status
        raise error

    return raise_error


def test_describe_device_returns_name_and_memory(device_state):
    assert describe_device() == "Emulated GPU, 1.0 GiB"


def test_importing_the_backend_does_not_import_cupy():
    code = "import sys, exactree.backends.cuda; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@parametrize_entry_points
def test_missing_cupy_error_names_the_extra(monkeypatch, entry_point):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match=r"CuPy cannot be imported.*'\.\[cuda13\]'"):
        entry_point()


@parametrize_entry_points
@pytest.mark.parametrize(
    ("count_devices", "message"),
    [
        (make_failing_function(35), "driver is missing"),
        (make_failing_function(100), "No NVIDIA GPU"),
        (lambda: 0, "No NVIDIA GPU"),
        (make_failing_function(3), "spawn"),
        (make_failing_function(999), r"\(first line\)"),
    ],
)
def test_missing_device_error_gives_the_cause(
    device_state, monkeypatch, entry_point, count_devices, message
):
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", count_devices)
    with pytest.raises(BackendError, match=message):
        entry_point()


@parametrize_entry_points
def test_missing_nvrtc_error_names_the_extra(device_state, monkeypatch, entry_point):
    monkeypatch.setattr(sys.modules["cupy"].cuda.nvrtc, "getVersion", make_failing_function())
    with pytest.raises(BackendError, match=r"NVRTC.*'\.\[cuda13\]'"):
        entry_point()


def test_a_compiler_error_is_raised_when_the_backend_is_created(device_state, monkeypatch):
    compiler.compile_unit.cache_clear()
    monkeypatch.setattr(sys.modules["cupy"].RawModule, "compile", make_failing_function())
    with pytest.raises(BackendError, match="NVRTC cannot build"):
        CudaBackend()


@parametrize_entry_points
def test_a_forked_process_is_advised_to_spawn(cuda, monkeypatch, entry_point):
    entry_point()
    child_pid = os.getpid() + 1
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: child_pid)
        with pytest.raises(BackendError, match="spawn"):
            entry_point()


def test_an_array_on_another_gpu_is_rejected(device_state, monkeypatch):
    column = Column(sys.modules["cupy"].zeros(4))
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDevice", lambda: 1)
    with pytest.raises(BackendError, match=r"cupy.cuda.Device\(0\)"):
        CudaBackend().presort([column], None)


def test_a_wheel_uses_its_own_kernels(monkeypatch, tmp_path):
    package = tmp_path.resolve() / "site-packages" / "exactree"
    (package / "kernels").mkdir(parents=True)
    monkeypatch.setattr(compiler, "__file__", str(package / "backends" / "cuda" / "compiler.py"))
    assert compiler.get_kernel_directory() == package / "kernels"
