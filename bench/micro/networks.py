"""Seeded networks that end in a whole feature map, with odd sizes, strides, pooling and residuals."""

import random

from .builder import SAME, VALID, Builder, Pair


class Network:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.builder = Builder(self.dice.choice(["int8", "int8", "int8", "int16", "float32"]), seed)
        # Sound is an image of one row.
        self.is_sound = self.dice.random() < 0.12

    def square(self, size: int) -> Pair:
        return (1 if self.is_sound else size, size)

    def stem(self) -> int:
        b = self.builder
        height, width = (self.dice.choice([32, 40, 48, self.dice.randint(25, 55)]) for _ in range(2))
        shape = [1, 1, 16 * width, 2] if self.is_sound else [1, height, width, self.dice.choice([1, 3])]
        edge = self.dice.random()
        if edge < 0.15:
            x = b.input(b.activation([1, shape[3], shape[1], shape[2]]))
            x = b.op("TRANSPOSE", [x, b.constant([0, 2, 3, 1])], b.activation(shape, like=x))
        elif edge < 0.3 and b.dtype != "float32":
            x = b.op("QUANTIZE", [b.input(b.tensor(shape, "float32"))], b.activation(shape))
        else:
            x = b.input(b.activation(shape))
        return self.sliding(x, self.dice.choice([8, 12, 16]), self.dice.choice([1, 1, 2]))

    def sliding(self, x: int, channels: int, stride: int, keeps_size: bool = False) -> int:
        """A convolution that pads in one of the ways that converters have."""
        b = self.builder
        size = self.dice.choice([3, 3, 3, 5, 2])
        taps = self.square(size)
        way = self.dice.random()
        if way < 0.25 and size > 2:
            x = b.pad(x, (taps[0] // 2, taps[0] // 2), (size // 2, size // 2))
            return b.conv(x, channels, taps, self.square(stride), VALID)
        if way < 0.4 and not keeps_size and b.shape(x)[2] > 12 and (self.is_sound or b.shape(x)[1] > 12):
            return b.conv(x, channels, taps, self.square(stride), VALID)
        return b.conv(x, channels, taps, self.square(stride), SAME, 2 if way > 0.9 and stride == 1 else 1)

    def bottleneck(self, x: int) -> int:
        b = self.builder
        depth = b.shape(x)[3]
        stride = self.dice.choice([1, 1, 2])
        y = self.sliding(b.conv(x, depth * self.dice.choice([2, 3, 4])), 0, stride, keeps_size=stride == 1)
        y = b.conv(y, depth)
        return b.binary("ADD", x, y) if stride == 1 else y

    def residual(self, x: int) -> int:
        b = self.builder
        depth = b.shape(x)[3]
        strides = self.square(self.dice.choice([1, 2]))
        y = self.sliding(b.conv(x, depth, self.square(3), strides), depth, 1, keeps_size=True)
        return b.binary("ADD", x if strides[1] == 1 else b.conv(x, depth, strides=strides), y)

    def pooling(self, x: int) -> int:
        name = self.dice.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        size, stride, padding = self.dice.choice([(2, 2, VALID), (3, 2, SAME), (3, 1, SAME), (3, 2, VALID)])
        x = self.builder.conv(x, 2 * self.builder.shape(x)[3])
        return self.builder.conv(self.builder.pool(name, x, self.square(size), self.square(stride), padding), 8)

    def gate(self, x: int) -> int:
        b = self.builder
        return b.binary("MUL", x, b.conv(b.mean(x, self.dice.choice([[1, 2], [2], [3]])), b.shape(x)[3]))

    def branches(self, x: int) -> int:
        b = self.builder
        parts = [b.conv(x, 8), self.sliding(x, 8, 1, keeps_size=True)]
        b.graph.tensors[parts[1]].quantization = b.graph.tensors[parts[0]].quantization
        joined = b.activation([*b.shape(x)[:3], 16], like=parts[0])
        return b.conv(b.op("CONCATENATION", parts, joined, "Concatenation", axis=3), 8)

    def enlarged(self, x: int) -> int:
        b = self.builder
        kinds = ["NearestNeighbor"] if b.dtype == "int16" else ["NearestNeighbor", "Bilinear"]
        x = b.resize(self.dice.choice(kinds), x, self.square(2), self.dice.random() < 0.5)
        return b.conv(x, 8, self.square(3), self.square(2))

    def build(self) -> bytes:
        b = self.builder
        blocks = [self.bottleneck] * 3 + [self.residual, self.pooling] * 2 + [self.gate, self.branches, self.enlarged]
        x = self.stem()
        for _ in range(self.dice.randint(2, 4)):
            if b.shape(x)[2] < 6 or (b.shape(x)[1] < 6 and not self.is_sound):
                break
            x = self.dice.choice(blocks)(x)
            if self.dice.random() < 0.1:
                b.graph.outputs.append(b.conv(x, 2))
        b.graph.outputs.append(b.conv(x, 4))
        return b.pack()


def network(seed: int) -> bytes:
    return Network(seed).build()
