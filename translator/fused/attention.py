"""Attention, in the one spelling that the pass `fuse-attention` makes a kernel of.

In every op, causal means that query `i` sees the keys up to `i`, however many keys there are.
"""

import functools
import math
from collections.abc import Sequence

from ...ir import pd, prim
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.sizes import Size
from ...ir.types import DType
from .pieces import NO_DROPOUT, Dropout, as_dtype, counting, in_float32, plus, plus_bias, scaled


def attend(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | None = None,
    bias: Value | None = None,
    seen: Sequence[Value] = (),
    dropout: Dropout = NO_DROPOUT,
) -> Value:
    """All are `[batch, head, step, width]`. A query sees the keys for which all of `seen` hold."""
    if {q.rank, k.rank, v.rank} != {4}:
        raise IrtoolError(f"cannot attend with {q.type} to {k.type} and {v.type}")
    k, v = (_for_each_head(each, q.shape[1]) for each in (k, v))
    scores = in_float32(pd.matmul(q, k, transpose_y=True))
    scores = plus(_over_root(scores, q.shape[-1]) if scale is None else scaled(scores, scale), bias)
    if seen:
        scores = pd.where(functools.reduce(pd.logical_and, seen), scores, pd.full((), -math.inf, dtype=scores.dtype))
    weights = as_dtype(pd.softmax(scores), v.dtype)
    if dropout.key is None and dropout.mode == "downgrade_in_infer":  # a factor on the weights would hide the pattern
        return dropout(pd.matmul(weights, v))
    return pd.matmul(dropout(weights), v)


def _over_root(scores: Value, width: Size) -> Value:
    if isinstance(width, int):
        return scaled(scores, max(width, 1) ** -0.5)
    return pd.divide(scores, pd.sqrt(pd.full((), width, dtype=scores.dtype)))


def _for_each_head(x: Value, heads: Size) -> Value:
    """Neighbouring heads of queries may share one head of keys and values."""
    batch, own, steps, width = x.shape
    if own == heads:
        return x
    prim.require_equal(heads % own, 0, f"{heads} heads of queries cannot share the heads of {x.type}")
    copies = pd.expand(pd.unsqueeze(x, [2]), (batch, own, heads // own, steps, width))
    return pd.reshape(copies, (batch, heads, steps, width))


def swap_heads(x: Value) -> Value:
    """From `[batch, step, head, width]` to `[batch, head, step, width]`, or back."""
    return pd.transpose(x, perm=(0, 2, 1, 3))


def split_heads(qkv: Value, heads: Size) -> list[Value]:
    """The queries, keys and values that lie side by side in `[batch, step, 3 * heads * width]`."""
    shape = (*qkv.shape[:2], heads, qkv.shape[2] // (3 * heads))
    return [swap_heads(pd.reshape(each, shape)) for each in pd.split_with_num(qkv, 2, num=3)]


def joined_heads(x: Value) -> Value:
    return pd.flatten(swap_heads(x), start_axis=2, stop_axis=3)


def _column(x: Value) -> Value:
    return pd.unsqueeze(x, [-1])


def _earlier(queries: Size, keys: Size) -> Value:
    return pd.less_equal(counting(keys), _column(counting(queries)))


def flash_attn(
    q: Value, k: Value, v: Value, attn_mask: Value | None, *, causal: bool = False, dropout: Dropout
) -> Value:
    """All are `[batch, step, head, width]`. The mask is added to the scores."""
    return memory_efficient_attention(q, k, v, attn_mask, causal=causal, dropout=dropout)


def flash_attn_qkvpacked(qkv: Value, attn_mask: Value | None, *, causal: bool = False, dropout: Dropout) -> Value:
    """`qkv` is `[batch, step, part, head, width]`. The last two parts are keys and values, and the rest queries."""
    queries, k, v = pd.split(qkv, [-1, 1, 1], 2)
    q = pd.flatten(queries, start_axis=2, stop_axis=3)
    return flash_attn(q, pd.squeeze(k, [2]), pd.squeeze(v, [2]), attn_mask, causal=causal, dropout=dropout)


def flash_attn_unpadded(
    q: Value,
    k: Value,
    v: Value,
    cu_seqlens_q: Value,
    cu_seqlens_k: Value,
    *,
    scale: float,
    causal: bool = False,
    dropout: Dropout,
) -> Value:
    """All are `[step, head, width]`, with one sequence after another. The other inputs are their offsets."""
    q, k, v = (pd.unsqueeze(each, [0]) for each in (q, k, v))
    y = memory_efficient_attention(
        q, k, v, None, cu_seqlens_q, cu_seqlens_k, causal=causal, scale=scale, dropout=dropout
    )
    return pd.squeeze(y, [0])


def memory_efficient_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    cu_seqlens_q: Value | None = None,
    cu_seqlens_k: Value | None = None,
    causal_diagonal: Value | None = None,
    seqlen_k: Value | None = None,
    *,
    causal: bool = False,
    scale: float = -1.0,
    dropout: Dropout,
) -> Value:
    """All are `[batch, step, head, width]`. A negative scale stands for one over the root of the width.

    With offsets, the steps are one sequence after another. Of each, `seqlen_k` keys count, and a causal query sees
    `causal_diagonal` more of them.
    """
    q, k, v = map(swap_heads, (query, key, value))
    attend_to = functools.partial(attend, q, k, v, scale=None if scale < 0 else scale, bias=bias, dropout=dropout)
    if cu_seqlens_q is None or cu_seqlens_k is None:
        if cu_seqlens_q or cu_seqlens_k or causal_diagonal or seqlen_k:
            raise IrtoolError("sequences need the offsets of both their queries and their keys")
        return swap_heads(attend_to(seen=[_earlier(q.shape[2], k.shape[2])] if causal else []))
    if bias is not None:
        raise IrtoolError("a bias is not supported together with offsets")
    first, end = _keys_of_queries(q.shape[2], cu_seqlens_q, cu_seqlens_k, causal_diagonal, seqlen_k, causal)
    return swap_heads(_attend_between(attend_to, k.shape[2], _column(first), _column(end)))


def _keys_of_queries(
    count: Size, query_offsets: Value, key_offsets: Value, ahead: Value | None, lengths: Value | None, causal: bool
) -> tuple[Value, Value]:
    """The first key that each query sees, and the one after its last. Queries after the last sequence see none."""
    queries = counting(count)
    query_offsets, key_offsets = (as_dtype(each, DType.i64) for each in (query_offsets, key_offsets))
    starts, ends = (pd.slice(query_offsets, [at], [at + query_offsets.shape[0] - 1], axes=[0]) for at in (0, 1))
    is_member = pd.logical_and(pd.greater_equal(_column(queries), starts), pd.less_than(_column(queries), ends))
    membership = pd.cast(is_member, dtype=DType.i64)

    def of_sequence(values: Value) -> Value:
        return pd.sum(pd.multiply(membership, as_dtype(values, DType.i64)), [1])

    first, end = (of_sequence(pd.slice(key_offsets, [at], [at + starts.shape[0]], axes=[0])) for at in (0, 1))
    if lengths is not None:
        end = pd.add(first, of_sequence(lengths))
    if causal:
        step = pd.subtract(queries, of_sequence(starts))
        last = pd.add(first, step if ahead is None else pd.add(step, of_sequence(ahead)))
        end = pd.minimum(end, pd.scale(last, bias=1))
    return first, end


def _attend_between(attend_to: functools.partial[Value], count: Size, first: Value, end: Value) -> Value:
    """A query that sees no key gives zeros. It is shown them all meanwhile, since a softmax of nothing is NaN."""
    keys, is_idle = counting(count), pd.less_equal(end, first)
    is_between = pd.logical_and(pd.greater_equal(keys, first), pd.less_than(keys, end))
    y = attend_to(seen=[pd.logical_or(is_between, is_idle)])
    return pd.where(is_idle, pd.full((), 0, dtype=y.dtype), y)


def variable_length_memory_efficient_attention(
    query: Value,
    key: Value,
    value: Value,
    seq_lens: Value,
    kv_seq_lens: Value,
    mask: Value | None,
    *,
    scale: float,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Value:
    """All are `[batch, head, step, width]`, padded. Padding gives zeros, where Paddle writes nothing."""
    queries, keys = query.shape[2], key.shape[2]
    if mask is not None:  # one mask, of the greatest length, may serve every call
        mask = pd.slice(mask, [0, 0, 0], [query.shape[0], queries, keys], axes=[0, 2, 3])
    query_counts, key_counts = (pd.reshape(as_dtype(x, DType.i64), [-1, 1, 1, 1]) for x in (seq_lens, kv_seq_lens))
    steps, zero = _column(counting(queries)), pd.full((), 0, dtype=DType.i64)
    end = pd.where(pd.less_than(steps, query_counts), scaled(key_counts, 1, pre_cache_length), zero)
    if causal:
        end = pd.minimum(end, pd.scale(steps, bias=1))
    return _attend_between(functools.partial(attend, query, key, value, scale=scale, bias=mask), keys, zero, end)


def multihead_matmul(
    input: Value, w: Value, bias: Value, bias_qk: Value | None, *, alpha: float = 1.0, head_number: int = 1
) -> Value:
    """Self-attention with its projections, which are side by side in `w[width, 3, heads * head width]`."""
    qkv = plus_bias(pd.matmul(input, pd.flatten(w, start_axis=1, stop_axis=-1)), bias)
    return joined_heads(attend(*split_heads(qkv, head_number), scale=alpha, bias=bias_qk))


def fused_softmax_mask(x: Value, mask: Value) -> Value:
    return pd.softmax(pd.add(x, mask))


def fused_softmax_mask_upper_triangle(X: Value) -> Value:
    """What stands above the diagonal is never read, so a NaN there does no harm."""
    unseen = pd.triu(pd.full_like(X, -math.inf), diagonal=1)
    return pd.tril(pd.softmax(pd.add(pd.tril(X), unseen)))
