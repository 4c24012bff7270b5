"""Times what ONNX Runtime's own tools write, beside ONNX Runtime, on one thread."""
