"""`HelperCompiler` overrides private methods of Numba, so a new release could bypass it."""

from unittest.mock import patch

import numba
from numba.core.codegen import JITCodeLibrary

from exactree.backends.numba.jit import jit_function, jit_inline


@jit_inline
def add_one(value):
    return value + 1


@jit_function
def add_two(value):
    return add_one(add_one(value))


def test_only_the_kernel_is_optimized():
    original = JITCodeLibrary._optimize_final_module
    with patch.object(
        JITCodeLibrary, "_optimize_final_module", autospec=True, side_effect=original
    ) as optimize:
        assert numba.njit(lambda value: add_two(value))(1) == 3
    names = [call.args[0].name for call in optimize.call_args_list]
    assert [name for name in names if "add_" in name] == []
    assert any("lambda" in name for name in names)
