"""Fixtures for the whole suite."""

import os
import uuid
from functools import cache

import pytest
from emulator import emulate_gpu
from external_programs import require_program

from benchmarks.large.s3_server import BUCKET, run_s3_server
from exactree import BackendError
from exactree.backends.cuda import describe_device
from exactree.utils import locations

GPU_REQUIRED = os.environ.get("EXACTREE_REQUIRE_GPU") == "1"


@cache
def get_no_gpu_reason():
    try:
        describe_device()
    except BackendError as error:
        return str(error)
    return None


def pytest_configure():
    get_no_gpu_reason()  # cache the result before any test installs the emulator


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and get_no_gpu_reason():
        (pytest.fail if GPU_REQUIRED else pytest.skip)(get_no_gpu_reason())


@pytest.fixture(autouse=True)
def forbid_object_stores(request, monkeypatch):
    """Without the `s3` fixture, a store's SDK would contact its public endpoint."""
    if "s3" not in request.fixturenames:
        monkeypatch.setattr(locations, "_connect", lambda uri: pytest.fail(f"connected to {uri}"))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with run_s3_server(require_program("weed"), tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """Configure the loopback S3 server in the environment, and return a new directory's URI."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def cuda():
    """Make backend="cuda" work: on a GPU if there is one, and otherwise on the emulator."""
    if not get_no_gpu_reason():
        yield
    elif GPU_REQUIRED:
        pytest.fail(get_no_gpu_reason())
    else:
        with emulate_gpu():
            yield


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(params=[pytest.param("numba", marks=pytest.mark.no_sanitizer), "cuda"])
def fast_backend(request):
    """Each compiled backend. Its models must equal those of the NumPy backend."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param
