"""Kernels that pass over their operands a few times: copies, reductions, norms and the FFT."""
