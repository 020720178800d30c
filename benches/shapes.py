"""The networks that are timed, each described once for both sides."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import torch_cv


@dataclass(frozen=True)
class Shape:
    """The defaults are the paper's size."""

    kind: str = "lstm"
    pooling: str = "last"
    bidirectional: bool = False
    hidden: int = 256
    batch: int = 256
    layers: int = 1
    vectors: Path | None = None
    frozen: bool = False

    def __str__(self) -> str:
        parts = {
            "bi" * self.bidirectional + self.kind: True,
            self.pooling: self.pooling != "last",
            f"hidden {self.hidden}": self.hidden != 256,
            f"batch {self.batch}": self.batch != 256,
            f"{self.layers} layers": self.layers > 1,
            "frozen vectors" if self.frozen else "tuned vectors": self.vectors,
        }
        return ", ".join(part for part, shown in parts.items() if shown)

    def toml(self, epochs: int) -> str:
        keys: dict[str, object] = {"kind": self.kind, "batch": self.batch, "epochs": epochs, "patience": epochs}
        if self.kind != "cnn":
            keys |= {key: getattr(self, key) for key in ("pooling", "bidirectional", "hidden", "layers")}
        if self.vectors:
            keys |= {"vectors": str(self.vectors), "tune_vectors": not self.frozen}
        return "[models.m]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    def flags(self) -> list[str]:
        return [f"--{key}" if value is True else f"--{key}={value}" for key, value in vars(self).items() if value]

    def baseline(self, data: Path, *flags: str) -> argparse.Namespace:
        return torch_cv.parser().parse_args([str(data), *self.flags(), *flags])

    def operations(self, distinct_share: float) -> float | None:
        """A token's share of Tenfold's recurrent and input products, in which each distinct word is projected once."""
        if self.kind == "cnn":
            return None
        directions, gates = 1 + self.bidirectional, {"gru": 3, "lstm": 4, "mlstm": 5}[self.kind]
        first = 300 * distinct_share * (2 / 3 if self.frozen else 1)
        inputs = first + (self.layers - 1) * directions * self.hidden
        # Forward, and back to the inputs and to the weights; a multiplication and an addition each.
        return 3 * 2 * directions * gates * self.hidden * (inputs + self.layers * self.hidden)


SELF_ATTENTION = Shape(pooling="self-attention")
HIERARCHY = Shape("gru", "hierarchical-attention")
PARTS = [
    Shape("cnn"),
    Shape(),
    Shape(bidirectional=True),
    Shape("gru"),
    Shape("mlstm"),
    *(Shape(pooling=pooling) for pooling in ("mean", "max", "global-attention")),
    SELF_ATTENTION,
    HIERARCHY,
]
SIZES = [
    Shape("cnn", batch=32),
    Shape(hidden=64),
    Shape(hidden=512),
    Shape(batch=32),
    Shape(layers=2),
    Shape(hidden=64, batch=32, layers=2),
    Shape(hidden=512, batch=32, layers=2),
    Shape("gru", "self-attention", hidden=512, batch=32),
]
FEW = [Shape("cnn"), Shape(batch=32), SELF_ATTENTION, HIERARCHY]
