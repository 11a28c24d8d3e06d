"""Benchmarks and their baselines. docs/performance.md gives the method."""
