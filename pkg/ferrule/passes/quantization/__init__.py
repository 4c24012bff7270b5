"""Graph passes for quantised layers and narrow weights."""
