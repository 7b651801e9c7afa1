"""The backend that runs on ONNX Runtime, and leaves to NumPy what ONNX lacks."""
