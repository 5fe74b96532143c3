"""Each method's fitting procedure, as a function of a `FitContext` and a parameter record."""
