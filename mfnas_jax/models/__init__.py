"""Networks. `layers`, `blueprints` and `size` describe them without importing Flax."""
