"""Workloads that tests run at a small size and benchmarks at full size."""
