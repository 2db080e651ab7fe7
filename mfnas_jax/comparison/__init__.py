"""Many seeds of many strategies on one table."""
