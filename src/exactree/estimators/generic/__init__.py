"""Ensembles of a base estimator that is not a single tree, through its own `fit` and `predict`.

They draw and weight rows as the ensembles of trees do, but have no `Model`, so they cannot be
saved, explained or exported.
"""
