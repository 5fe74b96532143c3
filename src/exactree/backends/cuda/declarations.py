"""Parses kernel parameters and struct fields from the CUDA source, their only definition."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from exactree.backends.cuda.compiler import read_source

SCALAR_DTYPES: dict[str, np.dtype] = {
    "bool": np.dtype(bool),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "u32": np.dtype(np.uint32),
    "u64": np.dtype(np.uint64),
    "int": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "double": np.dtype(np.float64),
}

_DECLARATION_PATTERN = re.compile(r"(?:const )?(?P<type>\w+)(?P<pointer>\*?) (?P<name>\w+)")


class Declaration(NamedTuple):
    """A kernel parameter or a struct field."""

    name: str
    type: str
    is_pointer: bool


@cache
def parse_kernel_parameters(unit_name: str, kernel_name: str) -> tuple[Declaration, ...]:
    return _parse_declarations(unit_name, rf"__global__ void (?:\S+ )?{kernel_name}\((.*?)\)", ",")


@cache
def parse_struct_fields(unit_name: str, struct_name: str) -> tuple[Declaration, ...]:
    pattern = rf"struct (?:alignas\(\d+\) )?{struct_name} {{(.*?)}};"
    return _parse_declarations(unit_name, pattern, ";")


@cache
def get_dtype(unit_name: str, type_name: str) -> np.dtype:
    """Return the dtype with the memory layout of a scalar or struct. Pointers become uint64."""
    if type_name in SCALAR_DTYPES:
        return SCALAR_DTYPES[type_name]
    fields = [
        (field.name, get_dtype(unit_name, "u64" if field.is_pointer else field.type))
        for field in parse_struct_fields(unit_name, type_name)
    ]
    dtype = np.dtype(fields, align=True)
    alignment = re.search(rf"struct alignas\((\d+)\) {type_name} ", read_source(unit_name))
    if alignment and dtype.itemsize % int(alignment[1]):
        raise ValueError(
            f"The size of {type_name}, {dtype.itemsize} bytes, must be a multiple of its "
            f"alignment, {alignment[1]}."
        )
    return dtype


def _parse_declarations(unit_name: str, pattern: str, separator: str) -> tuple[Declaration, ...]:
    match = re.search(pattern, re.sub(r"//.*", "", read_source(unit_name)), re.DOTALL)
    if match is None:
        raise LookupError(f"No declaration in {unit_name}.cu matches {pattern}")
    texts = [text.strip() for text in match[1].split(separator)]
    return tuple(_parse_declaration(text) for text in texts if text)


def _parse_declaration(text: str) -> Declaration:
    match = _DECLARATION_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(f"'{text}' is not of the form '[const] type[*] name'")
    return Declaration(name=match["name"], type=match["type"], is_pointer=bool(match["pointer"]))
