"""The differential fuzzer. docs/fuzzing.md describes it. Importing a family enters its generators in the table."""

from . import ops_arithmetic, ops_detection, ops_layers, ops_quantization, ops_sequences, ops_shapes

__all__ = ["ops_arithmetic", "ops_detection", "ops_layers", "ops_quantization", "ops_sequences", "ops_shapes"]
