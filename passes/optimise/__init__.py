"""Passes that make a program cheaper to run, on any backend."""
