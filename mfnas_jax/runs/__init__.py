"""A search run: its settings, schedule, journal, loop and result."""
