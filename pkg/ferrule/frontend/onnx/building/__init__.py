"""Building a graph with symbolic sizes: the walk over nodes, and what converters build with."""
