"""The only modules that import PyTorch. Each export runs as a process of its own."""
