"""Pruning of a grown tree, and selection among its subtrees."""
