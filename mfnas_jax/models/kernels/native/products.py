"""The two matrix products of a tile, in blocks that fill the registers.

A tile is [rows, vectors, the vector's width], and lies in the cache.
"""

from collections.abc import Iterator
from itertools import product

from mfnas_jax.models.kernels.native.code import Buffer, Value, Variable, totals


def mix(matrix: Buffer, tile: Buffer) -> Iterator[tuple[Value, Value, Value]]:
    """`matrix @ tile`, as each of its rows, columns and vectors in turn."""
    code = tile.code
    (rows, vectors), across = (matrix.shape[0], tile.shape[1]), code.registers // 8
    for top, height in code.blocks(rows, 6):
        for left, width in code.blocks(vectors, across):
            sums = {at: Variable(code.zeros()) for at in product(range(height), range(width))}
            for k in code.range(tile.shape[0]):
                weights, row = matrix[top, k], tile[k, left]
                given = [row.moved(j * tile.strides[1]).load() for j in range(width)]
                for i in range(height):
                    weight = weights.moved(i * matrix.strides[0]).spread()
                    for j in range(width):
                        sums[i, j].value += weight * given[j]
            for (i, j), total in sums.items():
                yield top + i, left + j, total.value


def correlate(left: Buffer, right: Buffer, result: Buffer) -> None:
    """Add `left @ right.T` to `result`."""
    code = left.code
    for top, height in code.blocks(left.shape[0], 3 * code.registers // 16):
        for first, width in code.blocks(right.shape[0], 4):
            sums = [[Variable(code.zeros()) for _ in range(width)] for _ in range(height)]
            for k in code.range(left.shape[1]):
                rows, columns = left[top, k], right[first, k]
                given = [rows.moved(i * left.strides[0]).load() for i in range(height)]
                for j in range(width):
                    other = columns.moved(j * right.strides[0]).load()
                    for i in range(height):
                        sums[i][j].value += given[i] * other
            for i, row in enumerate(sums):
                result[top + i, first].add(totals([total.value for total in row]))
