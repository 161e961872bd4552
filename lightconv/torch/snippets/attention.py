"""Attention with heads of any width, and its masks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def causal_mask(query: Tensor, key: Tensor) -> Tensor:
    """Lets each step attend to itself and to those before it."""
    return query.new_ones(query.shape[1], key.shape[1], dtype=torch.bool).tril()


def window_mask(query: Tensor, key: Tensor, size: int) -> Tensor:
    """Lets each step attend to those that are fewer than `size` steps away."""
    every = query.new_ones(query.shape[1], key.shape[1], dtype=torch.bool)
    return every.tril(size - 1).triu(1 - size)


class MultiHeadAttention(nn.Module):
    """Unlike PyTorch's, its heads need not add up to the width of its input."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        head_dim: int,
        kdim: int | None = None,
        vdim: int | None = None,
        value_head_dim: int | None = None,
        out_dim: int | None = None,
        key_heads: int | None = None,  # with key_heads
        dropout: float = 0.0,
        bias: bool = True,
        gated: bool = False,  # with gated
        zeroes_masked: bool = False,  # with zeroes_masked
    ) -> None:
        super().__init__()
        value_head_dim = value_head_dim or head_dim
        self.num_heads = heads = num_heads
        self.query = nn.Linear(embed_dim, heads * head_dim, bias)
        self.output = nn.Linear(heads * value_head_dim, out_dim or embed_dim, bias)
        self.gate = None  # with gated
        if gated:  # with gated
            self.gate = nn.Linear(embed_dim, heads * value_head_dim, bias)  # with gated
        self.key_heads = heads = key_heads or num_heads  # with key_heads
        self.key = nn.Linear(kdim or embed_dim, heads * head_dim, bias)
        self.value = nn.Linear(vdim or embed_dim, heads * value_head_dim, bias)
        self.dropout = nn.Dropout(dropout)
        self.zeroes_masked = zeroes_masked  # with zeroes_masked

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None = None,  # with mask
    ) -> tuple[Tensor, Tensor]:
        """Return the result, and the weights with which each head attended."""
        heads = (self.num_heads, -1)
        q = self.query(query).unflatten(-1, heads)
        heads = (self.key_heads, -1)  # with key_heads
        k = self.key(key).unflatten(-1, heads)
        v = self.value(value).unflatten(-1, heads)
        k = k.repeat_interleave(self.num_heads // self.key_heads, -2)  # with key_heads
        v = v.repeat_interleave(self.num_heads // self.key_heads, -2)  # with key_heads
        scores = torch.einsum("...qhd,...khd->...hqk", q * q.shape[-1] ** -0.5, k)
        if mask is not None:  # with mask
            scores = scores.masked_fill(~mask.unsqueeze(-3), -1e9)  # with mask
        weights = F.softmax(scores, dim=-1)
        if mask is not None and self.zeroes_masked:  # with zeroes_masked
            weights = weights * mask.unsqueeze(-3)  # with zeroes_masked
        x = torch.einsum("...hqk,...khd->...qhd", self.dropout(weights), v).flatten(-2)
        if self.gate is not None:  # with gated
            x = x * torch.sigmoid(self.gate(query))  # with gated
        return self.output(x), weights
