"""Where the boxes are."""
