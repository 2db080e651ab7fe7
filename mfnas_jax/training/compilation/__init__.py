"""Compiling programs: with which options, whether to trust them, and only once."""
