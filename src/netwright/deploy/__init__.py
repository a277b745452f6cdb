"""Export to ONNX, and latency."""
