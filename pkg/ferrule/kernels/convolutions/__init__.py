"""The convolutions and poolings that are not one contraction."""
