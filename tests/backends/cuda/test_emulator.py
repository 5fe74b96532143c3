"""The emulator rejects what would fail on a GPU, and defines no name that CuPy lacks."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from emulator import array, emulate_gpu, fake_cupy
from emulator.build import COMPILER
from emulator.fake_cupy import cupy

KERNEL_SOURCE = """
extern "C" __global__ void reverse(int* out, bool has_barrier) {
    __shared__ int buffer[64];
    buffer[threadIdx.x] = threadIdx.x + blockIdx.x * 64;
    if (has_barrier) __syncthreads();
    out[threadIdx.x + blockIdx.x * 64] = buffer[63 - threadIdx.x];
}
extern "C" __global__ void diverge_in_warp(int* out) {
    if (threadIdx.x < 16) out[0] = __ballot_sync(~0u, true);
}
extern "C" __global__ void diverge_in_block() {
    if (threadIdx.x < 32) __syncthreads();
}
extern "C" __global__ void record_order(int* order) {
    order[1 + atomicAdd(order, 1)] = threadIdx.x + blockIdx.x * 64;
}
"""


def launch_kernel(kernel, *arguments):
    cupy.RawModule(code=KERNEL_SOURCE).get_function(kernel)((2,), (64,), arguments)


@pytest.mark.parametrize("has_barrier", [False, True])
def test_shared_memory_needs_its_barrier(has_barrier):
    out = cupy.empty((2, 64), np.int32)
    launch_kernel("reverse", out, np.bool_(has_barrier))
    assert np.array_equal(out.get(), np.arange(128).reshape(2, 64)[:, ::-1]) == has_barrier


def test_divergent_synchronization_is_reported():
    with pytest.raises(RuntimeError, match="lanes of a warp"):
        launch_kernel("diverge_in_warp", cupy.zeros(1, np.int32))
    with pytest.raises(RuntimeError, match="warps of a block"):
        launch_kernel("diverge_in_block")


def test_the_seed_sets_the_order_of_threads():
    def record_thread_order(seed):
        with emulate_gpu(seed):
            thread_order = cupy.zeros(129, np.int32)
            launch_kernel("record_order", thread_order)
        return thread_order[1:].tolist()

    assert record_thread_order(1) == record_thread_order(1) != record_thread_order(2)
    assert sorted(record_thread_order(2)) == list(range(128))


@pytest.mark.parametrize(
    "invalid_operation",
    [
        np.asarray,
        lambda a: a + np.ones(3),
        lambda a: np.ones(3) * a,
        lambda a: a + [1, 2, 3],  # noqa: RUF005
        lambda a: cupy.where(a > 0, np.ones(3), 0),
        lambda a: cupy.concatenate([a, np.ones(3)]),
        lambda a: cupy.repeat(a, np.ones(3, int)),
        lambda a: np.ones(3)[a.astype(int)],
        lambda a: np.insert(a, 0, 1),
        lambda a: a.__setitem__(slice(None), np.ones(3)),
        lambda a: launch_kernel("diverge_in_warp", np.ones(3)),
        lambda a: launch_kernel("reverse", a, np.int64(1)),
    ],
)
def test_host_and_device_arrays_do_not_mix(invalid_operation):
    with pytest.raises(TypeError):
        invalid_operation(cupy.ones(3))


def iter_public_names(namespace, prefix):
    for name, value in vars(namespace).items():
        if not name.startswith("_"):
            yield f"{prefix}.{name}"
            if isinstance(value, SimpleNamespace):
                yield from iter_public_names(value, f"{prefix}.{name}")


def test_the_fake_has_no_name_that_cupy_lacks():
    ufunc_methods = fake_cupy.UFUNC_METHODS.items()
    names = [*iter_public_names(cupy, "cupy"), *iter_public_names(array.ndarray, "cupy.ndarray")]
    names += [f"cupy.{ufunc}.{method}" for ufunc, methods in ufunc_methods for method in methods]
    names += iter_public_names(cupy.RawModule, "cupy.RawModule")
    code = "\n".join(["import cupy", *names])
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if "No module named 'cupy'" in result.stderr:
        pytest.skip("CuPy is not installed")
    assert result.returncode == 0, result.stderr


def run_tests_in_subprocess(flags, marker_expression, **environment):
    """Run the marked backend tests in a new process, on an emulator built with `flags`."""
    environment = {
        **os.environ,
        **environment,
        "EXACTREE_EMULATOR_FLAGS": flags,
        "EXACTREE_REQUIRE_GPU": "0",
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider"]
    command += ["-m", marker_expression, Path(__file__).parents[1]]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


def test_kernels_stay_in_bounds_and_have_no_undefined_behavior():
    command = [COMPILER, "-print-file-name=libasan.so"]
    runtime = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(runtime):
        pytest.skip("the compiler has no address sanitizer")
    run_tests_in_subprocess(
        "-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
        " --param=asan-stack=0",
        "sanitizer and not no_sanitizer",
        LD_PRELOAD=runtime,
        ASAN_OPTIONS="detect_leaks=0",
    )


def test_portable_fibers_give_the_same_results():
    run_tests_in_subprocess("-DPORTABLE_FIBERS", "portable_fibers")
