"""Readers for each type of input, and the table writer."""
