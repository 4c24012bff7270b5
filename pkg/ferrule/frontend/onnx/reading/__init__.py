"""Reading ONNX files: their bytes, tensors and schemas, and the limits on their size."""
