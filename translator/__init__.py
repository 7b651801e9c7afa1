"""Reads Paddle's legacy files and turns their ops into `pd` ops. Internal: use `irtool.load`."""
