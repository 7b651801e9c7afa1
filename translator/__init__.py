"""Reads and writes programs in Paddle's formats and in irtool's. Internal: use `irtool.load` and `irtool.save`."""
