"""What each operator means, with a package for each domain. Importing one registers it."""

from ferrule.frontend.onnx.converters import microsoft, ml, standard  # noqa: F401
