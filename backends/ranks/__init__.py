"""Divides the steps of a training run among ranks. Each rank compiles a program of its own."""
