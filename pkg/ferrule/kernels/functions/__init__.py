"""Functions of one element, written without branches so that they vectorise."""
