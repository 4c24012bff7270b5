"""Matrix products, and the loaders that turn a convolution into one."""
