"""Convolutions that are traced from Python into vector loops, which LLVM compiles and XLA calls.

XLA writes every stage of a convolution to memory. These take a tile of the image through all the
stages while it is in the cache. Images are [channels, height, width, batch], and a vector holds one
pixel of several images, so no loop depends on where the pixels of a row lie within a vector.
"""
