"""Grouping a graph's calls into kernels, and sharing the kernels that are alike."""
