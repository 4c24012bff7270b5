"""What operators are declared, evaluated and lowered with. The operators are in the parent."""
