"""Each row's loss, negative gradient and hessian under the losses that exponentiate a prediction.

The functions work on arrays, and Numba compiles them for scalars. Under the Tweedie deviance, the
mean is m = exp(raw). Power 1 is Poisson's, and 2 the gamma's.
"""

from typing import Any

import numpy as np

from exactree.backends.elementary import exp


def compute_tweedie_terms(target: Any, raw: Any, power: float) -> tuple[Any, Any]:
    """Return the observed term y * m^(1 - power), and the expected term m^(2 - power)."""
    observed = target if power == 1 else target * exp(raw * (1 - power))
    return observed, raw * 0.0 + 1.0 if power == 2 else exp(raw * (2 - power))


def compute_half_deviance(observed: Any, expected: Any, raw: Any, power: float) -> Any:
    """Return half the deviance, up to a term in y alone."""
    if power == 1:
        return expected - observed * raw
    if power == 2:
        return observed + raw
    return observed / (power - 1) + expected / (2 - power)


def differentiate_tweedie_loss(
    target: Any, raw: Any, min_loss: Any, power: float
) -> tuple[Any, Any, Any]:
    """The hessian is the expected one, which Fisher scoring uses in place of the observed one."""
    observed, expected = compute_tweedie_terms(target, raw, power)
    excess = compute_half_deviance(observed, expected, raw, power) - min_loss
    return 2 * np.maximum(excess, 0.0), observed - expected, expected


def differentiate_exponential_loss(label: Any, raw: Any) -> tuple[Any, Any, Any]:
    half_sign = (label == 1) - 0.5
    loss = exp(-half_sign * raw)
    return loss, half_sign * loss, loss / 4
