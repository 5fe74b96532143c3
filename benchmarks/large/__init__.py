"""Out-of-core and distributed benchmarks. Their datasets are generated on disk, file by file."""
