"""Recurrences on a matrix of keys × values, a chunk of tokens at a time."""
