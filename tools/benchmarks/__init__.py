"""Benchmarks, each beside a peer. docs/performance.md has their commands and figures."""
