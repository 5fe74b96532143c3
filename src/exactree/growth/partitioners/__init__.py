"""Partitioners, which keep each node's rows contiguous and sorted."""
