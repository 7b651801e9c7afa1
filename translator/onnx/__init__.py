"""Writes programs as ONNX. Only `graph`, `emitter` and `files` need the onnx package."""
