"""NVRTC compiles every variant for every supported architecture, with CuPy's options."""

import pytest
from emulator.nvrtc import ARCHITECTURES, COMPILATION_UNITS, compile_for_architecture
from emulator.raw import KERNEL_NAME_PATTERN

from exactree.backends.cuda.compiler import (
    BLOCK_THREADS,
    CompilationUnit,
    get_kernel_directory,
    read_source,
)

REGISTERS_PER_BLOCK = 65536


def test_every_file_is_compiled():
    expected = {path.stem for path in get_kernel_directory().glob("*.cu")}
    assert {unit.name for unit in COMPILATION_UNITS} == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "unit", COMPILATION_UNITS, ids=lambda unit: f"{unit.name}-{unit.criterion}"
)
def test_kernels_compile_without_warnings_or_spills(unit, architecture):
    output = compile_for_architecture(unit, architecture)
    assert "warning" not in output.log
    assert "fma.rn.f64" not in output.ptx
    assert set(output.usage_by_kernel) == set(KERNEL_NAME_PATTERN.findall(read_source(unit.name)))
    for kernel, usage in output.usage_by_kernel.items():
        assert (usage.stack_bytes, usage.spill_bytes) == (0, 0), kernel
        assert 2 * BLOCK_THREADS * usage.n_registers <= REGISTERS_PER_BLOCK, kernel


@pytest.mark.parametrize("name", ["split_binary", "split_pairs"])
def test_a_criterion_without_gain_bounds_compiles(name, monkeypatch):
    source = read_source(name).replace(
        "Criterion::compute_gain_bounds(", "BaseCriterion::compute_gain_bounds("
    )
    assert source != read_source(name)
    monkeypatch.setattr("emulator.nvrtc.read_source", lambda _: source)
    output = compile_for_architecture(CompilationUnit(name=name, criterion="Gini"), 90)
    assert "warning" not in output.log
