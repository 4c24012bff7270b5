"""Converters of the domain `ai.onnx.ml`, which holds classical models and their preprocessing."""

from ferrule.frontend.onnx.converters.ml import encoders, features, linear, svm, trees  # noqa: F401
