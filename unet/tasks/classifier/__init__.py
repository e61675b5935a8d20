"""A class for each box."""
