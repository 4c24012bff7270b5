"""The passes behind the options that change a model's signature, such as `dims` and `state`."""
