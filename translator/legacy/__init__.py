"""Turns the ops of a legacy program into `pd` ops."""
