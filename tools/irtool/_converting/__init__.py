"""What `irtool convert` does: finds the models in a tree, and writes and verifies each."""
