"""Reading, writing and validation of model files."""
