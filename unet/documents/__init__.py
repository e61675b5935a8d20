"""From pages and their words to fields. Nothing here imports torch."""
