"""What benchmarks share: the workload, a temporary installation, timing and tables."""
