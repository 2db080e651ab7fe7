"""Labelled images: from folders, arrays, TFDS and ImageNet16's files, to batches."""
