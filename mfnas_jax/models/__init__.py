"""Networks. Only `network` imports Flax: the other modules describe and count."""
