"""Turns a fused program into a plan for the runtime."""
