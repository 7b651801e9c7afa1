"""Writes programs for Paddle to run: what its two formats share, and the legacy format."""
