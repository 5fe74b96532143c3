"""Memory limits, and the choice of where a fit's arrays are stored."""
