"""Fine-tunes an encoder on one fold with transformers, at its fastest, and prints JSON.

It reads `role<TAB>label<TAB>text` lines, where the role is train, validation or test. Batches hold rows of like
length, and AdamW is fused. With `--tune N` the lower layers run once, and their states are kept.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

# Rows are sorted by length within this many batches, as transformers' own sampler does.
SORTED_BATCHES = 50


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pretrained", default="intfloat/e5-small-v2")
    parser.add_argument("--device", default="cpu", help="a GPU needs --tune all")
    parser.add_argument("--prefix", default="")
    parser.add_argument("--tune", default="all", help="a number needs an encoder that is laid out like BERT")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--head-rate", type=float, default=1)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--attention", choices=["sdpa", "eager"], default="sdpa")
    parser.add_argument("--steps", type=int, help="only time this many steps, after two that are not counted")
    return parser.parse_args()


def batches(rows: list[int], ids: list[list[int]], size: int, dice: random.Random) -> list[list[int]]:
    shuffled, made = dice.sample(rows, len(rows)), []
    for start in range(0, len(rows), SORTED_BATCHES * size):
        alike = sorted(shuffled[start : start + SORTED_BATCHES * size], key=lambda row: len(ids[row]))
        made += [alike[at : at + size] for at in range(0, len(alike), size)]
    return dice.sample(made, len(made))


def padded(rows: list[Any]) -> tuple[Any, Any]:
    lengths = torch.tensor([len(row) for row in rows])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), mask.long()


class Given(torch.nn.Module):
    """Takes the place of the embeddings, and passes on the states that were kept."""

    def forward(self, inputs_embeds: Any, **_: Any) -> Any:
        return inputs_embeds.float()


@torch.no_grad()
def freeze(model: Any, tuned: int, ids: list[list[int]]) -> list[Any]:
    """Runs the lower layers over all rows, removes them from the model, and returns each row's states."""
    base, layers = model.base_model.eval(), model.base_model.encoder.layer
    base.encoder.layer = layers[:-tuned]
    states: dict[int, Any] = {}
    for rows in batches(list(range(len(ids))), ids, 32, random.Random(0)):
        found = base(*padded([torch.tensor(ids[row]) for row in rows])).last_hidden_state
        states |= {row: own[: len(ids[row])].bfloat16() for row, own in zip(rows, found, strict=True)}
    base.encoder.layer, base.embeddings = layers[-tuned:], Given()
    return [states[row] for row in range(len(ids))]


def parameter_groups(model: Any, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[bool, bool], list[Any]] = {}
    for name, weight in model.named_parameters():
        is_head = "pooler" in name or not name.startswith(model.base_model_prefix)
        groups.setdefault((is_head, weight.dim() > 1 and "embeddings" not in name), []).append(weight)
    for (is_head, decays), weights in groups.items():
        rate = args.learning_rate * (args.head_rate if is_head else 1)
        yield {"params": weights, "lr": rate, "weight_decay": 0.01 * decays}


def main() -> None:
    args = arguments()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    roles, labels, texts = zip(
        *(line.split("\t") for line in args.data.read_text("utf-8").split("\n")[:-1]), strict=True
    )
    classes = sorted(set(labels))
    targets = torch.tensor([classes.index(label) for label in labels])
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.pretrained)
    ids = tokenizer([args.prefix + text for text in texts], truncation=True, max_length=512)["input_ids"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.pretrained, num_labels=len(classes), attn_implementation=args.attention, dtype=torch.float32
    ).to(args.device)
    started = time.perf_counter()
    with torch.autocast("cpu", enabled=args.bfloat16):
        inputs = [torch.tensor(row) for row in ids] if args.tune == "all" else freeze(model, int(args.tune), ids)
    frozen_seconds = time.perf_counter() - started
    forward = torch.compile(model, dynamic=True) if args.compile else model

    def logits(rows: list[int]) -> Any:
        values, mask = (part.to(args.device) for part in padded([inputs[row] for row in rows]))
        with torch.autocast(args.device, torch.bfloat16, enabled=args.bfloat16):
            given = {"input_ids" if args.tune == "all" else "inputs_embeds": values}
            return (forward if model.training else model)(**given, attention_mask=mask).logits.float()

    dice, training = random.Random(0), [row for row, role in enumerate(roles) if role == "train"]
    steps = [rows for _ in range(args.epochs) for rows in batches(training, ids, args.batch, dice)]
    optimiser = torch.optim.AdamW(list(parameter_groups(model, args)), fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, len(steps) // 10, len(steps))
    if args.steps:
        # The first two take the time of compiling, and of getting memory from the system.
        steps = steps[-2:] + steps[: args.steps]
    model.train()
    seconds = []
    for number, rows in enumerate(steps, 1):
        started = time.perf_counter()
        torch.nn.functional.cross_entropy(logits(rows), targets[rows].to(args.device)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        if args.device == "cuda" and number in (2, len(steps)):
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    tokens = sum(len(ids[row]) for rows in steps[2:] for row in rows)
    model.eval()
    test = [row for row, role in enumerate(roles) if role == "test"]
    predicted: dict[int, int] = {}
    with torch.no_grad():
        for rows in batches(test, ids, 32, dice):
            predicted |= dict(zip(rows, logits(rows).argmax(1).tolist(), strict=True))
    found = {
        "tokens_per_second": tokens / sum(seconds[2:]),
        "frozen_seconds": frozen_seconds,
        "first_steps_seconds": sum(seconds[:2]),
        "predicted": [classes[predicted[row]] for row in test],
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
