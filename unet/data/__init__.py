"""A dataset's files to checked records: readers, classes, cleaning and splits."""
