"""Export to ONNX and other formats, and latency."""
