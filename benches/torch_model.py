"""The baseline's networks: each encoder and pooling as someone who cares about speed would write it in PyTorch."""

import argparse
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

PAD = 0
# Sentences of like length go through the encoder together, this many at a time.
SENTENCE_BUCKET = 256
# Its sentences in a hierarchy, and else the whole text as one.
Document: TypeAlias = list[Tensor]


def mlstm_step(x: Tensor, h: Tensor, c: Tensor, to_factors: Tensor, to_gates: Tensor) -> tuple[Tensor, Tensor]:
    gates, factors = x.split(4 * h.shape[1], 1)
    i, f, g, o = torch.addmm(gates, factors * (h @ to_factors), to_gates).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


@functools.cache
def compiled_mlstm_step() -> Callable[..., tuple[Tensor, Tensor]]:
    torch._dynamo.config.recompile_limit = 1000
    return torch.compile(mlstm_step, dynamic=True)


class Mlstm(nn.Module):
    """One layer and one direction. PyTorch has no such layer, so it is a loop, whose step may be compiled."""

    def __init__(self, width: int, hidden: int, compiled: bool) -> None:
        super().__init__()
        self.project = nn.Linear(width, 5 * hidden)
        self.to_factors, self.to_gates = (nn.Linear(hidden, parts * hidden, bias=False) for parts in (1, 4))
        self.step = compiled_mlstm_step() if compiled else mlstm_step

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        x = self.project(x)
        weights = [layer.weight.to(x.dtype).T for layer in (self.to_factors, self.to_gates)]
        h, c = (x.new_zeros(x.shape[1], self.to_factors.in_features) for _ in range(2))
        states = []
        for step in x.unbind():
            h, c = self.step(step, h, c, *weights)
            states.append(h)
        return torch.stack(states), None


class Level(nn.Module):
    """An encoder and its pooling, from [steps, rows, width] to [rows, self.width]."""

    def __init__(self, args: argparse.Namespace, width: int) -> None:
        super().__init__()
        self.args = args
        if args.kind == "mlstm":
            assert args.layers == 1 and not args.bidirectional, "the baseline's mLSTM has one layer and direction"
            self.rnn: nn.Module = Mlstm(width, args.hidden, args.compile == "yes")
        else:
            cell, between = nn.GRU if args.kind == "gru" else nn.LSTM, args.dropout * (args.layers > 1)
            self.rnn = cell(width, args.hidden, args.layers, dropout=between, bidirectional=args.bidirectional)
        width = args.hidden * (1 + args.bidirectional)
        self.hops = args.hops if args.pooling == "self-attention" else 1
        self.width = width * self.hops
        if "attention" in args.pooling:
            self.key, self.score = nn.Linear(width, args.attention), nn.Linear(args.attention, self.hops, bias=False)
        if args.pooling == "global-attention":
            self.query = nn.Linear(width, args.attention, bias=False)

    def encode(self, x: Tensor, lengths: Tensor) -> Tensor:
        if self.args.batching == "packed" and self.args.kind != "mlstm":
            return pad_packed_sequence(self.rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]
        # Fastest on a CPU, but a backward direction reads the padding: a shortcut in the baseline's favour.
        return self.rnn(x)[0]

    def last(self, states: Tensor, lengths: Tensor) -> Tensor:
        ends, hidden = states[lengths - 1, torch.arange(len(lengths))], self.args.hidden
        return torch.cat([ends[:, :hidden], states[0, :, hidden:]], 1) if self.args.bidirectional else ends

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor | float]:
        states, pooling = self.encode(x, lengths), self.args.pooling
        if pooling == "last":
            return self.last(states, lengths), 0.0
        counts = lengths.to(x.device)[:, None]
        padding = torch.arange(len(states), device=x.device)[:, None, None] >= counts
        if pooling == "mean":
            return states.masked_fill(padding, 0).sum(0) / counts, 0.0
        if pooling == "max":
            return states.masked_fill(padding, -torch.inf).max(0).values, 0.0
        keys = self.key(states)
        if pooling == "global-attention":
            keys = keys + self.query(self.last(states, lengths))
        weights = self.score(keys.tanh()).masked_fill(padding, -torch.inf).softmax(0).permute(1, 2, 0)
        penalty: Tensor | float = 0.0
        if self.hops > 1 and self.training:
            overlap = weights @ weights.mT - torch.eye(self.hops, device=x.device)
            penalty = self.args.penalty * overlap.square().sum((1, 2)).mean()
        return (weights @ states.transpose(0, 1)).flatten(1), penalty


class Convolutions(nn.Module):
    width = 300

    def __init__(self, width: int) -> None:
        super().__init__()
        self.windows = nn.ModuleList(nn.Conv1d(width, 100, size, padding=size - 1) for size in (3, 4, 5))

    def forward(self, x: Tensor, _lengths: Tensor) -> tuple[Tensor, float]:
        x = x.permute(1, 2, 0).contiguous()
        return torch.cat([window(x).max(2).values.relu() for window in self.windows], 1), 0.0


class Classifier(nn.Module):
    def __init__(self, args: argparse.Namespace, vocabulary: int, classes: int) -> None:
        super().__init__()
        self.args = args
        self.embedding = nn.Embedding(vocabulary, args.embedding, PAD, sparse=args.adam == "sparse")
        nn.init.uniform_(self.embedding.weight[1:], -0.05, 0.05)
        self.dropout = nn.Dropout(args.dropout)
        self.words = Convolutions(args.embedding) if args.kind == "cnn" else Level(args, args.embedding)
        self.sentences = Level(args, self.words.width) if args.pooling == "hierarchical-attention" else None
        self.output = nn.Linear(self.words.width, classes)

    def read(self, sequences: list[Tensor]) -> tuple[Tensor, Tensor | float]:
        tokens = pad_sequence(sequences).to(self.args.device)
        return self.words(self.embedding(tokens), torch.tensor([sequence.shape[0] for sequence in sequences]))

    def read_in_buckets(self, sentences: list[Tensor]) -> Tensor:
        order = np.argsort([sentence.shape[0] for sentence in sentences])
        buckets = np.array_split(order, -(-len(order) // SENTENCE_BUCKET) if self.args.batching == "bucketed" else 1)
        return torch.cat([self.read([sentences[at] for at in bucket])[0] for bucket in buckets])[np.argsort(order)]

    def forward(self, documents: list[Document]) -> tuple[Tensor, Tensor | float]:
        sequences = [sequence for document in documents for sequence in document]
        with torch.autocast(self.args.device, torch.bfloat16, enabled=self.args.precision == "bf16"):
            if self.sentences is None:
                pooled, penalty = self.read(sequences)
            else:
                counts = torch.tensor([len(document) for document in documents])
                steps = torch.arange(int(counts.max()))[:, None]
                rows = counts.cumsum(0) - counts + steps.minimum(counts - 1)
                pooled, penalty = self.sentences(self.dropout(self.read_in_buckets(sequences))[rows], counts)
            return self.output(self.dropout(pooled)).float(), penalty
