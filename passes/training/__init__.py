"""Passes for training: gradients, and startup programs."""
