"""Example programs that use exactree."""
