"""Generated data, for the benchmarks and the tests."""
