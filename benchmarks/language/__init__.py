"""Times language models as they generate. Run it with `python -m benchmarks.language`."""
