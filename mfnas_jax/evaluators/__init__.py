"""Evaluators give a candidate its score: from a table, a function or a training."""
