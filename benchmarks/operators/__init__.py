"""Times single operators beside ONNX Runtime. Run it with `python -m benchmarks.operators`."""
