"""Held-out scores of the default models on real tables, against their peers."""
