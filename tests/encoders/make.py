"""Writes a tiny random encoder of each architecture, and what transformers makes of awkward texts.

`tiny.json` has the outputs of those encoders, and `hub.json` those of real ones. Each text has all its token ids, and
of its last states every nth value, computed in double precision. An argument says how many values to keep.
It needs `pip install torch transformers`.
"""

import csv
import json
import string
import sys
from pathlib import Path

import torch
import transformers as t

HERE = Path(__file__).parent
VALUES_KEPT = int(sys.argv[1]) if len(sys.argv) > 1 else 40
TEXTS = [
    "The plot was not dull, but I wouldn't see it again.",
    "x",
    "",
    "  Two  spaces,\ta tab\nand a line break ",
    "Café naïve İstanbul STRAẞE ǅ e\u0301 ﬁne ＦＵＬＬ ½ ①",
    "送餐太慢了，味道还行。とても美味しい 맛있어요 อร่อยมาก",
    "الخدمة سيئة جدا שלום धन्यवाद",
    "👍🏽 👨‍👩‍👧 🇩🇰 ♥️ \u200b\u00ad\ufeff\ufffd\x00\x07",
    "[SEP] [MASK] [PAD] <s> </s> <mask> <pad> [UNK] ##ing ▁x Ġy",
    "https://example.com/a?b=1&c=2 3.14159 1,000,000 don’t 'quoted' “so” ... !!!",
    "a" * 300 + " after a very long word",
    "The acting was fine and the ending was slow. " * 200,
]
HUB = [
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
]
# No size is a multiple of a vector's width.
SIZES = {"hidden_size": 20, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 36}
LENGTH = 150


def train(tokenizer):
    with open(HERE / "../../examples/sample.csv", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    trained = tokenizer.train_new_from_iterator(
        [texts + TEXTS[:6] + [" ".join(string.digits + string.ascii_letters) + string.digits]], 450
    )
    trained.model_max_length = LENGTH
    return trained


def tiny_encoders():
    """Some have a head, as on the hub, which puts a prefix before the names of their weights."""
    shifted = {**SIZES, "max_position_embeddings": LENGTH + 2}
    plain = {**SIZES, "max_position_embeddings": LENGTH}
    distilled = {"dim": 20, "n_layers": 3, "n_heads": 2, "hidden_dim": 36, "max_position_embeddings": LENGTH}
    modern = {**plain, "local_attention": 12, "global_attn_every_n_layers": 2}
    modern |= {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "cls", "sep")}
    yield "bert", t.BertTokenizer(), t.BertModel, plain
    yield "distilbert", t.BertTokenizer(do_lower_case=False), t.DistilBertForMaskedLM, distilled
    yield "roberta", t.RobertaTokenizer(), t.RobertaForSequenceClassification, shifted
    yield "xlm-roberta", t.XLMRobertaTokenizer(), t.XLMRobertaModel, shifted
    yield "mpnet", t.MPNetTokenizer(), t.MPNetModel, shifted
    yield "modernbert", t.RobertaTokenizer(), t.ModernBertForMaskedLM, modern


@torch.no_grad()
def outputs(name, length):
    tokenizer = t.AutoTokenizer.from_pretrained(name)
    models = [t.AutoModel.from_pretrained(name, dtype=dtype).eval() for dtype in (torch.float64, torch.float32)]
    found = []
    for text in TEXTS:
        ids = tokenizer(text, truncation=True, max_length=length)["input_ids"]
        states, rounded = (model(torch.tensor([ids])).last_hidden_state.flatten() for model in models)
        own_gap = ((states - rounded).abs() / states.abs().clamp(min=1)).max().item()
        step = len(states) // VALUES_KEPT | 1
        kept = [round(value, 6) for value in states[::step].tolist()]
        found.append({"ids": ids, "step": step, "states": kept, "own_gap": round(own_gap, 6)})
    return {"max_length": length, "outputs": found}


def write(name, models):
    content = json.dumps({"texts": TEXTS, "models": models}, separators=(",", ":"))
    (HERE / name).write_text(content + "\n")


def main():
    torch.manual_seed(0)
    tiny = {}
    for name, untrained, architecture, settings in tiny_encoders():
        tokenizer = train(untrained)
        model = architecture(architecture.config_class(vocab_size=len(tokenizer), **settings))
        with torch.no_grad():
            for key, weights in model.named_parameters():
                weights.normal_(1 if "norm" in key.lower() and "weight" in key else 0, 0.25)
        model.to({"bert": torch.float32, "mpnet": torch.bfloat16}.get(name, torch.float16)).save_pretrained(HERE / name)
        tokenizer.save_pretrained(HERE / name)
        path = HERE / name / "tokenizer.json"
        path.write_text(json.dumps(json.loads(path.read_text()), separators=(",", ":")))
        tiny[name] = outputs(HERE / name, LENGTH)
    write("tiny.json", tiny)
    write("hub.json", {name: outputs(name, 256) for name in HUB})


if __name__ == "__main__":
    main()
