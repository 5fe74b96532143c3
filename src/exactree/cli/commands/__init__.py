"""One module per command. Each imports NumPy and the other layers only when it runs."""
