"""Splitters, which select each node's split."""
