"""A small transformer that predicts the next character of Python's own reference manual."""

from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from torch.nn import functional

CONTEXT, WIDTH, HEADS, LAYERS, ALPHABET = 64, 128, 4, 2, 128
BATCH = 24  # for all ranks together
LEARNING_RATE = 3e-3


def load_text() -> Tensor:
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    return torch.frombuffer(bytearray(text.encode("ascii", "ignore")), dtype=torch.uint8).long()


def global_batch(text: Tensor, step: int) -> Tensor:
    """BATCH passages of CONTEXT + 1 characters. They depend on the step, not on the ranks."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(len(text) - CONTEXT, (BATCH, 1), generator=generator)
    return text[starts + torch.arange(CONTEXT + 1)]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(ALPHABET, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.predict = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, ALPHABET))

    def forward(self, characters: Tensor) -> Tensor:
        places = torch.arange(characters.size(1), device=characters.device)
        return self.predict(self.blocks(self.characters(characters) + self.positions(places)))


def new_model() -> Transformer:
    torch.manual_seed(0)
    return Transformer()


def loss_on(model: nn.Module, passages: Tensor) -> Tensor:
    logits = model(passages[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())
