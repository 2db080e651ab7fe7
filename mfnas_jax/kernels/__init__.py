"""The arithmetic of the layers, in two forms with the same functions.

`plain` is the direct XLA form, which accelerators run. `cpu` is the fast form for CPUs, and is
tested against `plain`. `training.engines` chooses between them.
"""
