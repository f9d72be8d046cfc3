"""Writes `examples/camera.tflite`: `python -m micro.example FILE`, in this folder's parent. Its weights are random."""

import sys
from pathlib import Path

from .builder import Builder


def example() -> bytes:
    b = Builder()
    x = b.conv(b.input(b.activation([1, 96, 96, 1])), 8, (3, 3), (2, 2))
    for stride, channels in [(1, 8), (2, 12), (2, 16)]:
        y = b.conv(b.conv(b.conv(x, 32), 0, (3, 3), (stride, stride)), channels)
        x = b.binary("ADD", x, y) if stride == 1 else y
    b.graph.outputs.append(b.conv(b.mean(x, [1, 2]), 2))
    return b.pack()


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(example())
