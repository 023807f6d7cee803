"""Benchmarks. Each module is one resumable command: `python -m benchmarks.NAME`."""
