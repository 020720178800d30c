"""A Hugging Face encoder, fine-tuned, as a Tenfold command."""

import json
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH = 16


def batches(name: str, shuffled: bool = False) -> list[list[dict[str, str]]]:
    with open(f"{name}.jsonl", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    rows = [rows[at] for at in torch.randperm(len(rows))] if shuffled else rows
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def main() -> None:
    task = json.loads(Path("task.json").read_text("utf-8"))
    params, classes, device = task["params"], task["classes"], "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(task["seed"])
    tokenizer = AutoTokenizer.from_pretrained(params["model"])
    model = AutoModelForSequenceClassification.from_pretrained(params["model"], num_labels=len(classes)).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), params["learning_rate"])

    def logits(batch: list[dict[str, str]]) -> torch.Tensor:
        texts = [row["text"] for row in batch]
        return model(**tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)).logits

    model.train()
    for _ in range(params["epochs"]):
        for batch in batches("train", shuffled=True):
            labels = torch.tensor([classes.index(row["label"]) for row in batch], device=device)
            torch.nn.functional.cross_entropy(logits(batch), labels).backward()
            optimiser.step()
            optimiser.zero_grad()
    model.eval()
    for part, output in [("test", "predictions.csv"), ("validation", "validation_predictions.csv")]:
        with torch.no_grad():
            if found := [logits(batch).softmax(1).cpu() for batch in batches(part)]:
                np.savetxt(output, torch.cat(found), delimiter=",")
    model.save_pretrained("checkpoint")
    tokenizer.save_pretrained("checkpoint")


if __name__ == "__main__":
    main()
