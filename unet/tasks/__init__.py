"""A package for each head."""
