"""Writes what transformers and PyTorch make of fine-tuning each tiny encoder, in double precision.

`NAME/tuned.safetensors` has a classifier's head, and for one batch its probabilities, its loss, every gradient, and how
three steps of AdamW change every weight. Of an embedding table it has only the rows that have a gradient.
It needs `pip install torch transformers`.
"""

import json
from pathlib import Path

import torch
import transformers as t
from safetensors.torch import save_file

HERE = Path(__file__).parent
TEXTS = [
    "The plot was not dull, but I wouldn't see it again, and nor would you.",
    "x",
    "A fine film <pad> !",
    "So slow.",
]
LABELS = [2, 0, 1, 2]
CLASS_WEIGHTS = [1.0, 0.5, 2.0]
SETTINGS = {"learning_rate": 0.002, "head_rate": 3, "weight_decay": 2.0, "clip": 0.01, "dropout": 0.0}


def tune(folder):
    torch.manual_seed(0)
    tokenizer = t.AutoTokenizer.from_pretrained(folder)
    options = {"num_labels": 3, "dtype": torch.float64, "ignore_mismatched_sizes": True}
    model = t.AutoModelForSequenceClassification.from_pretrained(folder, **options).eval()
    prefix = model.base_model_prefix + "."
    weights = {name.removeprefix(prefix): weight for name, weight in model.named_parameters()}
    head = [name.removeprefix(prefix) for name in model.state_dict() if "pooler" in name or not name.startswith(prefix)]
    with torch.no_grad():
        for name in head:
            weights[name].copy_(torch.randn(weights[name].shape) * 0.25 + ("norm" in name))
    found = {f"head.{name}": weights[name].detach().float() for name in head}
    groups = [
        {
            "params": [weight],
            "lr": SETTINGS["learning_rate"] * (SETTINGS["head_rate"] if name in head else 1),
            "weight_decay": SETTINGS["weight_decay"]
            * (weight.dim() > 1 and "embeddings" not in name and "relative" not in name),
        }
        for name, weight in weights.items()
    ]
    optimiser = torch.optim.AdamW(groups)
    # PyTorch keeps the padding token's embedding still, even where a text spells it out.
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.padding_idx = None
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    labels = torch.tensor(LABELS)
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    rows = {}
    for step in range(3):
        logits = model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        loss = (losses * torch.tensor(CLASS_WEIGHTS)[labels]).mean()
        loss.backward()
        if step == 0:
            found |= {"probabilities": logits.detach().softmax(1).float(), "loss": loss.detach().float()[None]}
            for name, weight in weights.items():
                is_table = name.startswith("embeddings") and weight.dim() > 1
                rows[name] = weight.grad.abs().sum(1) > 0 if is_table else slice(None)
                found[f"gradient.{name}"] = weight.grad[rows[name]].float()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), SETTINGS["clip"]) > SETTINGS["clip"]
        optimiser.step()
        optimiser.zero_grad()
    found |= {f"change.{name}": (weight.detach() - before[name])[rows[name]].half() for name, weight in weights.items()}
    description = {"texts": TEXTS, "labels": LABELS, "class_weights": CLASS_WEIGHTS, "settings": SETTINGS}
    description |= {"class": type(model).__name__, "names": list(model.state_dict())}
    save_file(found, folder / "tuned.safetensors", {"tenfold": json.dumps(description)})


if __name__ == "__main__":
    for config in sorted(HERE.glob("*/config.json")):
        tune(config.parent)
