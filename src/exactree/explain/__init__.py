"""Text, diagrams, plots, the report and TreeSHAP, in the input's feature names and units."""
