"""Each module here is a benchmark, run as `python -m benchmarks.NAME`. They share `harness`."""
