"""Paddle 3's format: PIR, stored as JSON."""
