"""Any file raises ModelFileError or loads as a usable model, even if its checksum is valid.

docs/model-file.md says how to run more rounds, with bounds checks in the kernels.
"""

import hashlib
import json
import math
import os
import struct
import warnings
from contextlib import suppress
from copy import deepcopy
from random import Random

import numpy as np
import pytest
from saved_models import SAVED_MODEL_PATHS, make_fixed_table

import exactree as xt
from exactree.explain.text import export_text

N_ROUNDS = int(os.environ.get("EXACTREE_FUZZ_ROUNDS", "30"))
GROUPS = ("trees", "grown", "combination", "loss", "notes")
ROWS = make_fixed_table()[0][:30]

INTEGERS = [-1, 0, 1, 2, 3, 5, 9, 2**24, 2**31 - 1, -(2**31)]
FLOATS = [
    *INTEGERS,
    0.5,
    2.5,
    5e-324,
    1e-300,
    2.0**63,
    1e39,
    1e308,
    -1e308,
    math.inf,
    -math.inf,
    math.nan,
]
TYPES = [
    *({"name": name} for name in ("null", "bool", "string", "int8", "uint64", "float16", "date64")),
    *({"name": "timestamp", "unit": "s", "zone": zone} for zone in (None, "Asia/Tokyo", "?")),
    {"name": "time32", "unit": "s"},
    {"name": "duration", "unit": "ns"},
    {"name": "decimal256", "precision": 76, "scale": -76},
    {"name": "decimal128", "precision": 1, "scale": 9},
]
STRINGS = ["", "\ud800", "\0", "nominal", "ordinal", "numeric", "mean", "vote", "median", "sum"]
JSON_VALUES = [
    *(None, True, False, 10**400, [], {}, [[]], {"items": [[[], 1]]}, *FLOATS[::3], *STRINGS),
    *(json.loads("[" * 200 + "]" * 200), ["log_adjusted_p"] * 2, {"backend": "cuda"}),
    *({"estimator": name, "parameters": {}} for name in ("Estimator", "RandomForestRegressor")),
]


class ParsedFile:
    """A model file's header and arrays, parsed independently by following docs/model-file.md."""

    def __init__(self, content):
        self.version, header_size = struct.unpack_from("<IQ", content, 8)
        offset = 20 + header_size
        self.header, self.arrays = json.loads(content[20:offset]), []
        for entry in (entry for group in GROUPS for entry in self.header[group]):
            array = np.frombuffer(content, entry[1], math.prod(entry[2]), offset)
            self.arrays.append([entry, array.reshape(entry[2]).copy()])
            offset += array.nbytes + -array.nbytes % 8

    def encode_body(self):
        text = json.dumps(self.header).encode()
        text += b" " * (-(20 + len(text)) % 8)
        arrays = (array.tobytes() + bytes(-array.nbytes % 8) for _, array in self.arrays)
        return b"EXACTREE" + struct.pack("<IQ", self.version, len(text)) + text + b"".join(arrays)


def mutate_array_values(file, rng):
    pair = rng.choice([pair for pair in file.arrays if pair[1].size])
    if pair[1].dtype.kind == "i" and pair[1].itemsize < 4:
        pair[0][1], pair[1] = "<i4", pair[1].astype("<i4")
    array = pair[1].reshape(-1)
    array = array.view(np.uint8) if array.dtype == bool else array
    index = rng.choice([0, rng.randrange(len(array)), rng.randrange(len(array)), slice(None)])
    choices = {"f": FLOATS, "i": INTEGERS, "u": [0, 1, 255]}[array.dtype.kind]
    array[index] = rng.choice([rng.choice(choices), rng.choice(array)])


def mutate_array_shape(file, rng):
    pair = rng.choice(file.arrays)
    entry, array = pair
    variants = [array[:0], array[1:], array[..., :0], array[..., None], array.repeat(2, -1)]
    variants += [array.ravel(), np.zeros(array.shape, rng.choice(["?", "i1", "<i4", "<i8", "<f8"]))]
    pair[1] = rng.choice(variants)
    entry[1:] = pair[1].dtype.str, [*pair[1].shape]


def mutate_header(file, rng):
    container, key = file.header, rng.choice([*file.header, *["schema", "parameters"] * 3])
    while isinstance(
        inner := container.get(key) if isinstance(container, dict) else container[key], list | dict
    ):
        if not inner or rng.random() < 0.15:
            break
        container, key = (
            inner,
            rng.choice([*inner] if isinstance(inner, dict) else range(len(inner))),
        )
    container[key] = deepcopy(rng.choice(JSON_VALUES))
    if rng.random() < 0.2:
        del container[key]


def mutate_semantics(file, rng):
    """Keep the header well formed, but make it inconsistent with the arrays."""
    other = ParsedFile(rng.choice(SAVED_MODEL_PATHS).read_bytes()).header
    if rng.random() < 0.5:
        for key in rng.choice([["estimator", "parameters"], ["rule"], ["conventions"]]):
            file.header[key] = other[key]
    else:
        schema = file.header["schema"]
        rng.choice([*schema["features"], schema["target"]])["type"] = deepcopy(rng.choice(TYPES))


def mutate_file(content, rng):
    file = ParsedFile(content)
    for mutate, probability in (
        (mutate_semantics, 0.2),
        (mutate_array_values, 0.6),
        (mutate_array_shape, 0.1),
    ):
        if rng.random() < probability:
            mutate(file, rng)
    if rng.random() < 0.3:
        mutate_header(file, rng)
    body = bytearray(file.encode_body())
    if rng.random() < 0.2:
        index = rng.randrange(8, rng.choice([24, len(body), len(body)]))
        body[index : index + rng.choice([1, 1, 1, 8, len(body)])] = rng.randbytes(1)
    return body + hashlib.sha256(body).digest()


def exercise_estimator(estimator):
    """The only error allowed is a DataError, as `ROWS` may not match a mutated schema."""
    model = estimator.model_
    assert type(estimator).__name__ in repr(estimator)
    assert len(estimator.feature_importances_) == estimator.n_features_in_
    assert all(export_text(model, index) for index in range(len(model.trees)))
    assert all([estimator.rules(), estimator.to_dot(), json.loads(estimator.to_json())])
    variants = [estimator, *getattr(estimator, "estimators_", [])[:1]]
    if (table := model.get_pruning_table()) is not None and callable(
        getattr(estimator, "prune", None)
    ):
        variants += [estimator.prune(0), estimator.prune(len(table) - 1)]
    for variant in variants:
        for backend in ("numpy", "numba"):
            with suppress(xt.DataError):
                assert len(variant.set_params(backend=backend).predict(ROWS)) == len(ROWS)


@pytest.mark.parametrize("arrow_type", TYPES, ids=lambda arrow_type: arrow_type["name"])
@pytest.mark.parametrize("threshold", [-(2.0**63), 2.0**63, 86400.0, math.inf])
def test_a_threshold_at_a_type_limit_is_rejected_or_printable(tmp_path, arrow_type, threshold):
    path = tmp_path / "stump.tree"
    xt.DecisionTreeClassifier(backend="numpy").fit([[0.0], [1.0]], [0, 1]).save(path)
    file = ParsedFile(path.read_bytes())
    file.header["schema"]["features"][0]["type"] = arrow_type
    {entry[0]: array for entry, array in file.arrays}["nodes.tests.cases.value"][1] = threshold
    path.write_bytes(file.encode_body() + hashlib.sha256(file.encode_body()).digest())
    with suppress(xt.ModelFileError):
        assert "x0 >= " in xt.load(path).export_text()


@pytest.mark.parametrize(
    ("name", "values", "subject"),
    [
        ("nodes", [2**63 - 1, 2**63 - 1, 8], "nodes"),
        ("nodes", [2, 4], "order of nodes"),
        ("nodes.n_children", [0, 2, 0, 2, 0, 0], "order of nodes"),
        ("nodes.n_children", [4, 0, 0, 0, 0, 0], "order of nodes"),
        ("nodes.weight", [2.0, 1, 1, 2, 0, 0], "weights"),
        ("nodes.tests.cases.branch", [0, 1, 1, 1], "order of branches"),
    ],
)
def test_each_tree_of_an_ensemble_is_validated_separately(tmp_path, name, values, subject):
    path = tmp_path / "stumps.tree"
    stumps = xt.RandomForestClassifier(2, bootstrap=False, backend="numpy")
    stumps.fit([[0.0], [1.0]], [0, 1]).save(path)
    file, array = ParsedFile(path.read_bytes()), np.array(values)
    pair = next(pair for pair in file.arrays if pair[0][0] == name)
    pair[1] = array.astype("i1") if name.endswith(("children", "branch")) else array
    pair[0][1:] = pair[1].dtype.str, [len(array)]
    path.write_bytes(file.encode_body() + hashlib.sha256(file.encode_body()).digest())
    with pytest.raises(xt.ModelFileError, match=f"invalid {subject}"):
        xt.load(path)


@pytest.mark.parametrize(
    "saved", SAVED_MODEL_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_mutated_file_is_rejected_or_usable(tmp_path, saved):
    content, path, n_loaded = saved.read_bytes(), tmp_path / "mutant.tree", 0
    for round_index in range(N_ROUNDS):
        path.write_bytes(mutate_file(content, Random(f"{saved.stem} {round_index}")))
        try:
            estimator = xt.load(path)
        except xt.ModelFileError:
            continue
        n_loaded += 1
        # Numbers near 1e308 are valid, and may overflow to infinity.
        with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
            warnings.simplefilter("ignore", xt.DataWarning)
            exercise_estimator(estimator)
    assert 0 < n_loaded < N_ROUNDS
