"""Fitting and prediction on a Dask cluster. See docs/large-tables.md.

Every worker runs the ordinary fit, on all rows and one shard of the features. Fits are
deterministic, so the workers stay synchronized, and exchange only the results that depend on
another worker's features.
"""

from importlib.util import find_spec

from exactree.errors import ClusterError, format_install_hint

if find_spec("distributed") is None:
    raise ClusterError(f"Using a cluster needs Dask. {format_install_hint('dask')}.")

from exactree.distributed.client import fit
from exactree.distributed.prediction import predict, predict_proba

__all__ = ["fit", "predict", "predict_proba"]
