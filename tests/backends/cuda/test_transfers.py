"""The number and size of a fit's uploads to the device."""

import sys

import numpy as np
import pytest

from exactree import GradientBoostingRegressor
from exactree.utils.downloads import DeferredDownloads

X = np.random.default_rng(0).random((500, 6))


def record_array_sizes(monkeypatch, owner, name):
    """Patch `owner.name`, and return a list that receives the `nbytes` of each first argument."""
    sizes, function = [], getattr(owner, name)

    def record_and_call(array, *arguments, **options):
        sizes.append(array.nbytes)
        return function(array, *arguments, **options)

    monkeypatch.setattr(owner, name, record_and_call)
    return sizes


@pytest.mark.parametrize("order", "CF")
def test_a_host_matrix_is_uploaded_in_chunks(device_state, monkeypatch, order):
    monkeypatch.setattr("exactree.backends.cuda.transfer.CHUNK_BYTES", X.nbytes // 3)
    upload_sizes = record_array_sizes(monkeypatch, sys.modules["cupy"], "asarray")
    booster, X_train = GradientBoostingRegressor(n_estimators=2), np.asarray(X, order=order)
    gpu_predictions = booster.set_params(backend="cuda").fit(X_train, X[:, 0]).predict(X)
    assert max(upload_sizes) <= X.nbytes // 3
    np.testing.assert_array_equal(
        gpu_predictions, booster.set_params(backend="numpy").fit(X, X[:, 0]).predict(X)
    )


def test_boosting_uploads_the_validation_rows_once(device_state, monkeypatch):
    upload_sizes = record_array_sizes(monkeypatch, sys.modules["cupy"], "asarray")
    X_validation = X[:77]
    booster = GradientBoostingRegressor(n_estimators=3, backend="cuda")
    booster.fit(X, X[:, 0], validation=(X_validation, X_validation[:, 0]))
    assert upload_sizes.count(X_validation.nbytes) == 1


def test_deferred_downloads_share_a_copy_until_they_exceed_the_limit(device_state, monkeypatch):
    monkeypatch.setattr("exactree.utils.downloads.MAX_PENDING_BYTES", 300)
    downloads, parts = DeferredDownloads(), [X[:1], X[1:5], X[5:7], X[7:8]]  # 48 bytes per row
    results = [downloads.defer_copy(sys.modules["cupy"].asarray(part)) for part in parts]
    assert device_state.n_synchronizations == 1
    downloads.flush()
    assert device_state.n_synchronizations == 2
    np.testing.assert_array_equal(np.concatenate(results), X[:8])
