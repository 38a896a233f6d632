"""A transformer, which its parameters make into BERT's encoder or GPT-2's decoder."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from tileflow import Tensor, TileflowError, kernels
from tileflow.models.built_in.parts import input_shape, linear, named_input, random_constant, weight
from tileflow.models.constants import Constant
from tileflow.models.networks import Network
from tileflow.parameters import Count, Meaning, Range

Layers = Annotated[int, Range(1, 1000)]
DropoutRate = Annotated[float, Range(0, 0.99)]
Prediction = Literal["class", "masked-token", "next-token"]

MASKED = -10_000  # what is added to the scores of the tokens that are not to be seen
LATER = 2 * MASKED  # lower still, so that a token that sees only masked ones does not look ahead
WORDS = "embeddings/words"


@dataclass(frozen=True)
class _Design:
    """The parameters that shape the layers."""

    heads: int
    hidden: int  # the width within a feed-forward block
    dropout: float
    attention_dropout: float
    norm_first: bool
    fuse_qkv: bool


def transformer(
    network: Network,
    input_ids: Annotated[
        Any, Meaning("Each token's index in the vocabulary [batch, tokens].")
    ] = None,
    attention_mask: Annotated[
        Any, Meaning("Which tokens may be attended to [batch, tokens].", default="all of them")
    ] = None,
    *,
    layers: Annotated[Layers, Meaning("The blocks of attention and feed-forward.")] = 12,
    width: Annotated[Count, Meaning("The features of each token.")] = 768,
    heads: Annotated[Count, Meaning("The attention heads, which divide `width` among them.")] = 12,
    hidden: Annotated[
        Count | None, Meaning("The width within a feed-forward block.", default="4 x `width`")
    ] = None,
    tokens: Annotated[
        Count | None, Meaning("The length of each sample.", default="from the inputs, else 128")
    ] = None,
    vocabulary: Annotated[Count, Meaning("The rows of the embedding table.")] = 30_522,
    classes: Annotated[Count, Meaning("The logits of each token, with `predict=class`.")] = 2,
    predict: Annotated[
        Prediction,
        Meaning(
            "The head: a linear layer to `classes`, BERT's for `masked-token`, or GPT-2's for "
            "`next-token`. Those two give a logit for each word."
        ),
    ] = "class",
    predicted_tokens: Annotated[
        Count | None,
        Meaning("The head sees only so many tokens, the first of each sample.", default="all"),
    ] = None,
    causal: Annotated[bool, Meaning("A token attends only to itself and earlier ones.")] = False,
    norm_first: Annotated[
        bool, Meaning("Each block normalises its operand, and not its residual sum.")
    ] = False,
    fuse_qkv: Annotated[bool, Meaning("One product gives the queries, keys and values.")] = False,
    dropout: Annotated[
        DropoutRate,
        Meaning("The share that training drops from the embeddings and from each block's result."),
    ] = 0.0,
    attention_dropout: Annotated[
        DropoutRate, Meaning("The share that training drops from the attention's probabilities.")
    ] = 0.0,
) -> dict[str, Any]:
    """A transformer, by default an encoder of BERT-base's size, that gives each token `logits`."""
    if width % heads:
        raise TileflowError(f"width={width} cannot be divided among heads={heads}")
    given = {"input_ids": input_ids, "attention_mask": attention_mask}
    batch, tokens = input_shape(network, given, [("tokens", tokens, 128)])
    if predicted_tokens and predicted_tokens > tokens:
        raise TileflowError(f"predicted_tokens={predicted_tokens} is more than tokens={tokens}")
    ids = named_input(network, "input_ids", input_ids, (batch, tokens), np.int32, limit=vocabulary)
    seen = named_input(network, "attention_mask", attention_mask, (batch, tokens), np.bool_)
    design = _Design(heads, hidden or 4 * width, dropout, attention_dropout, norm_first, fuse_qkv)
    # A table that is also the head's weights has their spread, so that the logits start small.
    spread = 1 if predict == "class" else width**-0.5

    with network.layer("embeddings"):
        words = random_constant(network, "words", (vocabulary, width), spread)
        x = _embedded(network, design, ids, words, spread)
        bias = _attention_bias(network, seen, causal)
    for number in range(layers):
        with network.layer(f"layer.{number}"):
            x = _layer(network, design, x, bias)
    logits = _head(network, design, x[:, :predicted_tokens], predict, classes, words)
    network.graph.output("logits", logits.labelled(["batch", "token", "class"]))
    return {"batch": batch, "tokens": tokens, "hidden": design.hidden}


def _embedded(
    network: Network, design: _Design, ids: Tensor, words: Constant, spread: float
) -> Tensor:
    x = kernels.gather(network.graph, network.weight(WORDS, words), ids)
    x = x + weight(network, "positions", x.shape[1:], 0.1 * spread)
    if not design.norm_first:
        x = _norm(network, x)
    return _dropout(network, x, design.dropout)


def _attention_bias(network: Network, seen: Tensor, is_causal: bool) -> Tensor:
    """What every layer adds to its scores. It broadcasts to [batch, head, query, key]."""
    graph, tokens = network.graph, seen.shape[1]
    bias = kernels.where(graph, seen, 0, MASKED, dtype=network.dtype)[:, None, None]
    if not is_causal:
        return bias
    triangle = Constant((tokens, tokens), np.dtype(bool), partial(np.tri, tokens, dtype=bool))
    is_not_later = network.weight(f"{network.path}/causal mask", triangle)
    return kernels.where(graph, is_not_later, bias, LATER)


def _layer(network: Network, design: _Design, x: Tensor, bias: Tensor) -> Tensor:
    with network.layer("attention"):
        x = _residual(network, design, x, partial(_attention, network, design, bias=bias))
    with network.layer("feed_forward"):
        return _residual(network, design, x, partial(_feed_forward, network, design))


def _residual(
    network: Network, design: _Design, x: Tensor, block: Callable[[Tensor], Tensor]
) -> Tensor:
    """`x` plus a block's result. GPT-2 normalises the block's operand, and BERT the sum."""
    branch = block(_norm(network, x) if design.norm_first else x)
    total = _dropout(network, branch, design.dropout) + network.typed(x)
    return total if design.norm_first else _norm(network, total)


def _attention(network: Network, design: _Design, x: Tensor, bias: Tensor) -> Tensor:
    graph, (batch, tokens, width) = network.graph, x.shape

    def by_head(y: Tensor) -> Tensor:
        return network.typed(y).reshape(batch, tokens, design.heads, -1).transpose(0, 2, 1, 3)

    query, key, value = _query_key_value(network, x, design.fuse_qkv)
    with network.layer("scores", "MatMul"):
        scaled = by_head(query / math.sqrt(width // design.heads))
        keys = by_head(key).transpose(0, 1, 3, 2)
        scores = kernels.product(graph, scaled, keys, partials=network.partials)
        scores += network.typed(bias)
    with network.layer("softmax", "Softmax"):
        shares = kernels.softmax(graph, network.typed(scores))
    with network.layer("context", "MatMul"):
        kept = _dropout(network, network.typed(shares), design.attention_dropout)
        context = kernels.product(graph, kept, by_head(value), partials=network.partials)
        joined = context.transpose(0, 2, 1, 3).reshape(batch, tokens, width)
    return linear(network, "output", joined, width)


def _query_key_value(network: Network, x: Tensor, is_fused: bool) -> list[Tensor]:
    width = x.shape[-1]
    if not is_fused:
        return [linear(network, name, x, width) for name in ("query", "key", "value")]
    joined = linear(network, "qkv", x, 3 * width)
    return [joined[:, :, start : start + width] for start in (0, width, 2 * width)]


def _feed_forward(network: Network, design: _Design, x: Tensor) -> Tensor:
    inner = _gelu(network, linear(network, "up", x, design.hidden))
    return linear(network, "down", inner, x.shape[-1])


def _head(
    network: Network, design: _Design, x: Tensor, predict: Prediction, classes: int, words: Constant
) -> Tensor:
    with network.layer("head"):
        if design.norm_first:
            x = _norm(network, x)
        if predict == "next-token":
            return _word_scores(network, x, words, has_bias=False)
        if predict == "masked-token":
            with network.layer("transform"):
                x = _norm(network, _gelu(network, linear(network, "dense", x, x.shape[-1])))
            return _word_scores(network, x, words, has_bias=True)
    return linear(network, "head", x, classes)


def _word_scores(network: Network, x: Tensor, words: Constant, has_bias: bool) -> Tensor:
    """The product with the embedding table itself, which is never pruned."""
    with network.layer("words", "MatMul"):
        table = network.weight(WORDS, words.transpose(1, 0))
        y = kernels.product(network.graph, network.typed(x), table, partials=network.partials)
        if has_bias:
            y += weight(network, "bias", words.shape[:1], 0.1)
    return network.typed(y)


def _gelu(network: Network, x: Tensor) -> Tensor:
    with network.layer("gelu", "Gelu"):
        return network.gelu(x, "none")


def _norm(network: Network, x: Tensor) -> Tensor:
    with network.layer("norm", "LayerNormalization"):
        gamma = weight(network, "gamma", x.shape[-1:], 0.1, mean=1)
        beta = weight(network, "beta", x.shape[-1:], 0.1)
        return kernels.layer_norm(network.graph, network.typed(x), gamma, beta)


def _dropout(network: Network, x: Tensor, rate: float) -> Tensor:
    """Only in training. The modifier lets the gradient draw the same mask again."""
    if not rate or not network.options.is_training:
        return x
    with network.layer("dropout", "Dropout"):
        # A loop adds its turn to the modifier, so those of different scopes must be far apart.
        modifier = zlib.crc32(network.path.encode()) // 2
        y = kernels.dropout(network.graph, network.typed(x), 1 - rate, modifier=modifier)
    return network.typed(y)
