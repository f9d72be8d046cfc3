"""The models of the training benchmark."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torchvision.models.resnet import Bottleneck, resnet50

NAMES = ("gpt", "vit", "resnet", "unet", "hf-gpt2", "hf-bert", "hf-llama", "torchvision-resnet50", "timm-convnext")

Loss = Callable[[Any], Tensor]


class Net(nn.Module):
    """A model that returns its loss, and can checkpoint its blocks."""

    checkpointed = False

    def run(self, block: nn.Module, x: Tensor) -> Tensor:
        return checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, drop: float, causal: bool) -> None:
        super().__init__()
        self.heads, self.drop, self.causal = heads, drop, causal
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).chunk(3, dim=-1)
        q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=self.drop, is_causal=self.causal)
        x = x + functional.dropout(self.out(mixed.transpose(1, 2).flatten(2)), self.drop)
        return x + functional.dropout(self.mlp(self.norm2(x)), self.drop)


class Gpt(Net):
    VOCAB = 50257

    def __init__(self, width: int = 128, depth: int = 6, heads: int = 4, length: int = 512) -> None:
        super().__init__()
        self.words = nn.Embedding(self.VOCAB, width)
        nn.init.normal_(self.words.weight, std=0.02)
        self.places = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.ModuleList(Block(width, heads, 0.1, True) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, target: Tensor) -> Tensor:
        x = functional.dropout(self.words(tokens) + self.places, 0.1)
        for block in self.blocks:
            x = self.run(block, x)
        logits = functional.linear(self.norm(x).flatten(0, 1), self.words.weight)
        return functional.cross_entropy(logits, target.flatten())


class Vit(Net):
    def __init__(self, width: int = 128, depth: int = 8) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 8, stride=8)
        self.places = nn.Parameter(0.02 * torch.randn(256, width))
        self.blocks = nn.ModuleList(Block(width, 4, 0.0, False) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 100))

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        x = self.patches(image).flatten(2).transpose(1, 2).contiguous() + self.places
        for block in self.blocks:
            x = self.run(block, x)
        return functional.cross_entropy(self.head(x.mean(1)), target)


class ResNet(Net):
    def __init__(self) -> None:
        super().__init__()
        stem = nn.Conv2d(3, 32, 7, 2, 3, bias=False)
        blocks: list[nn.Module] = [nn.Sequential(stem, nn.BatchNorm2d(32), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))]
        width = 32
        for planes, stride, count in ((32, 1, 3), (64, 2, 4), (128, 2, 3)):
            skip = nn.Sequential(nn.Conv2d(width, 4 * planes, 1, stride, bias=False), nn.BatchNorm2d(4 * planes))
            blocks.append(Bottleneck(width, planes, stride, skip))
            width = 4 * planes
            blocks += [Bottleneck(width, planes) for _ in range(count - 1)]
        self.blocks, self.head = nn.ModuleList(blocks), nn.Linear(width, 100)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        for block in self.blocks:
            x = self.run(block, x)
        return functional.cross_entropy(self.head(x.mean((2, 3))), target)


def double_conv(into: int, out: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (into, out):
        layers += [nn.Conv2d(width, out, 3, padding=1, bias=False), nn.GroupNorm(4, out), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(Net):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        self.down = nn.ModuleList(double_conv(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(double_conv(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(self.run(block, functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = self.run(block, torch.cat([skips.pop(), grow(x)], 1))
        return functional.cross_entropy(self.head(x), target)


def build(name: str) -> tuple[nn.Module, Loss]:
    """A model with random weights, and its loss on one batch."""
    torch.manual_seed(0)
    if name in ("hf-gpt2", "hf-bert", "hf-llama"):
        tokens = torch.randint(30000, (4, 256))
        return _transformer(name), lambda model: model(input_ids=tokens, labels=tokens).loss
    if name in ("torchvision-resnet50", "timm-convnext"):
        images, classes = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
        return _classifier(name), lambda model: functional.cross_entropy(model(images), classes)
    model = {"gpt": Gpt, "vit": Vit, "resnet": ResNet, "unet": UNet}[name]()
    if name == "gpt":
        batch = torch.randint(Gpt.VOCAB, (2, 512)), torch.randint(Gpt.VOCAB, (2, 512))
    elif name == "unet":
        batch = torch.randn(8, 3, 128, 128), torch.randint(4, (8, 128, 128))
    else:
        batch = torch.randn(16, 3, 128, 128), torch.randint(100, (16,))
    return model, lambda model: model(*batch)


def _transformer(name: str) -> nn.Module:
    import transformers

    sizes = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
    if name == "hf-gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    if name == "hf-bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**sizes, intermediate_size=1024))
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, intermediate_size=688))


def _classifier(name: str) -> nn.Module:
    if name == "torchvision-resnet50":
        return resnet50()
    import timm

    return timm.create_model("convnext_atto")
