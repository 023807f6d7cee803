"""Attention that can lose a head. Torch's own needs its heads to fill the model's width.

Users' pickles name this file and class, so neither may move.
"""

import torch
from torch import Tensor, nn


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    if mask.is_floating_point():
        return mask
    return torch.zeros_like(mask, dtype=like.dtype).masked_fill(mask, -torch.inf)


class SlimAttention(nn.Module):
    """Computes what the given `nn.MultiheadAttention` does, with four plain Linear layers."""

    # A transformer layer reads these, and then leaves its fused path alone.
    in_proj_bias = None
    _qkv_same_embed_dim = False

    def __init__(self, given: nn.MultiheadAttention) -> None:
        super().__init__()
        self.batch_first = given.batch_first
        self.head_dim = given.head_dim
        self.dropout = nn.Dropout(given.dropout)
        weights: tuple[Tensor, ...] = (
            given.q_proj_weight,
            given.k_proj_weight,
            given.v_proj_weight,
        )
        if given.in_proj_weight is not None:
            weights = given.in_proj_weight.chunk(3)
        biases = [None] * 3 if given.in_proj_bias is None else given.in_proj_bias.chunk(3)
        self.query, self.key, self.value = map(_linear, weights, biases)
        self.out_proj = _linear(given.out_proj.weight, given.out_proj.bias)

    @property
    def num_heads(self) -> int:
        return self.query.out_features // self.head_dim

    def _by_head(self, values: Tensor) -> Tensor:
        """Rows × heads × places × a head's width."""
        if values.ndim == 3 and not self.batch_first:
            values = values.transpose(0, 1)
        return values.unflatten(-1, (-1, self.head_dim)).transpose(-3, -2)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """As in torch, `is_causal` only describes `attn_mask`."""
        queries = self._by_head(self.query(query)) * self.head_dim**-0.5
        scores = queries @ self._by_head(self.key(key)).transpose(-2, -1)
        if attn_mask is not None:
            mask = _additive(attn_mask, scores)
            scores = scores + (mask if mask.ndim == 2 else mask.view_as(scores))
        if key_padding_mask is not None:
            scores = scores + _additive(key_padding_mask, scores)[..., None, None, :]
        shares = self.dropout(scores.softmax(-1))
        joined = (shares @ self._by_head(self.value(value))).transpose(-3, -2).flatten(-2)
        if joined.ndim == 3 and not self.batch_first:
            joined = joined.transpose(0, 1)
        if not need_weights:
            return self.out_proj(joined), None
        return self.out_proj(joined), shares.mean(-3) if average_attn_weights else shares
