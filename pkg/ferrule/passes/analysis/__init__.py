"""Queries that several graph passes share. They change nothing."""
