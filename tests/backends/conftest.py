from contextlib import closing

import pytest

from exactree.backends import create_backend


@pytest.fixture
def tested_backend(fast_backend):
    with closing(create_backend(fast_backend, 2)) as backend:
        yield backend
