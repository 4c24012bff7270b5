"""Searching, ranking and sorting."""
