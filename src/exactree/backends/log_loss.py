"""One row's log loss and hessian, for arrays or scalars. `kernels/log_loss.cu` has them in CUDA."""

import numpy as np

from exactree.backends.elementary import log
from exactree.utils.arrays import Array

_MIN_HESSIAN = 2.0**-20  # bounds the Newton step of a single row


def compute_loss[Values: (Array, float)](label_probability: Values) -> Values:
    return -log(np.maximum(label_probability, 1e-300))


def compute_hessian[Values: (Array, float)](probability: Values) -> Values:
    return np.maximum(probability * (1 - probability), _MIN_HESSIAN)
