"""Running delivered models with ONNX Runtime. Nothing here imports torch."""
