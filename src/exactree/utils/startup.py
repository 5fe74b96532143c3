"""A process-wide setting that must be chosen before `exactree.estimators` is imported."""

# The program `exactree fit` sets this, as no estimator leaves its process. The estimators then have
# neither scikit-learn's base classes nor generated docstrings, which take longer than a small fit.
is_fit_only = False
