"""The files in which other OCR engines store their words: a module for each format."""
