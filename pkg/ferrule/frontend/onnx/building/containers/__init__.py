"""Sequences and optionals, which exist only at import. Later passes see the tensors in them."""
