"""A model in other systems' formats. Each export matches `predict`, or raises `ExportError`."""
