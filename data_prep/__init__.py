"""Converters: each source format yields samples to the one shared writer."""
