"""The speed benchmark: python -m benchmarks.speed --help. It needs Linux or macOS."""
