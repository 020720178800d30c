"""The usual Python ways to cross-validate a linear model, on folds that are given.

It reads `fold<TAB>label<TAB>text` lines, and prints each row's predicted label as a JSON list. Folds run side by side,
one on each core.
"""

import argparse
import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0))
# The tokens in a batch for ONNX Runtime.
BATCH_TOKENS = 1024


def tfidf_fold(inputs: Any, labels: Any, test: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return (
        make_pipeline(make_union(words, characters), LinearSVC())
        .fit(inputs[~test], labels[~test])
        .predict(inputs[test])
    )


def logistic_fold(inputs: Any, labels: Any, test: Any) -> Any:
    """Chooses C on a tenth of the training rows, with warm starts, and then learns from them all."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    warnings.simplefilter("ignore")
    features = StandardScaler().fit(inputs[~test]).transform(inputs)
    held_out = ~test & (np.random.default_rng(0).random(len(labels)) < 0.1)
    training = ~test & ~held_out
    model = LogisticRegression(warm_start=True, max_iter=200)
    scores = {}
    for c in (0.001, 0.01, 0.1, 1.0):
        model.set_params(C=c).fit(features[training], labels[training])
        scores[c] = model.score(features[held_out], labels[held_out])
    best = max(scores, key=lambda c: scores[c])
    return LogisticRegression(C=best, max_iter=200).fit(features[~test], labels[~test]).predict(features[test])


def encode_with_torch(name: str, texts: list[str], bfloat16: bool) -> Any:
    import torch
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu").to(torch.bfloat16 if bfloat16 else torch.float32)
    return model.encode(texts, batch_size=32 if np.mean([len(text) for text in texts]) < 400 else 8)


def export_onnx(name: str, folder: Path) -> None:
    """The encoder with ONNX Runtime's fusions and int8 weights. It is made once, outside the time that is measured."""
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", model_kwargs={"attn_implementation": "eager"}).float()
    transformer = model[0].auto_model

    class States(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.transformer = transformer

        def forward(self, ids: Any, mask: Any) -> Any:
            return self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state

    folder.mkdir(parents=True)
    ids = torch.full((2, 7), 5)
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    axes = {port: {0: "batch", 1: "length"} for port in ("ids", "mask", "states")}
    plain = str(folder / "f32.onnx")
    names = {"input_names": ["ids", "mask"], "output_names": ["states"]}
    torch.onnx.export(States().eval(), (ids, mask), plain, dynamic_axes=axes, dynamo=False, opset_version=17, **names)
    heads, width = transformer.config.num_attention_heads, transformer.config.hidden_size
    optimize_model(plain, "bert", heads, width, opt_level=0).save_model_to_file(plain)
    options = {"DefaultTensorType": 1}
    quantize_dynamic(
        plain,
        folder / "int8.onnx",
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
        extra_options=options,
    )
    os.remove(plain)
    model.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    first_token = "cls" in str(model[1].get_config_dict().get("pooling_mode"))
    (folder / "use.json").write_text(json.dumps({"length": model.max_seq_length, "first_token": first_token}))


def encode_with_onnx(folder: Path, texts: list[str]) -> Any:
    """Without importing PyTorch, and in batches that are sorted by their tokens, so that hardly any is padding."""
    import onnxruntime
    from tokenizers import Tokenizer

    use = json.loads((folder / "use.json").read_text())
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(use["length"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
    rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
    pooled: dict[int, Any] = {}
    while order:
        length = len(rows[order[0]])
        size = max(1, BATCH_TOKENS // length)
        batch, order = order[:size], order[size:]
        ids = np.array([rows[row] + [0] * (length - len(rows[row])) for row in batch])
        mask = (np.arange(length) < np.array([[len(rows[row])] for row in batch])).astype(np.int64)
        states = session.run(None, {"ids": ids, "mask": mask})[0]
        means = np.einsum("btw,bt->bw", states, (mask / mask.sum(1, keepdims=True)).astype(np.float32))
        pooled.update(zip(batch, states[:, 0].copy() if use["first_token"] else means, strict=True))
    return np.array([pooled[row] for row in range(len(rows))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["tfidf", "torch", "bfloat16", "onnx", "export-onnx"])
    parser.add_argument("data", type=Path, help="for export-onnx, the folder to write")
    parser.add_argument("--pretrained", default="", help="a model's name or, for onnx, the exported folder")
    parser.add_argument("--prefix", default="")
    parser.add_argument("--only-encode", action="store_true")
    args = parser.parse_args()
    if args.way == "export-onnx":
        return export_onnx(args.pretrained, args.data)
    lines = args.data.read_text("utf-8").split("\n")[:-1]
    folds, labels, texts = (
        np.array(column, object) for column in zip(*(line.split("\t") for line in lines), strict=True)
    )
    prefixed = [args.prefix + text for text in texts]
    if args.way == "tfidf":
        inputs, fit = texts, tfidf_fold
    elif args.way == "onnx":
        inputs, fit = encode_with_onnx(Path(args.pretrained), prefixed), logistic_fold
    else:
        inputs, fit = encode_with_torch(args.pretrained, prefixed, args.way == "bfloat16"), logistic_fold
    if args.only_encode:
        return None
    from joblib import Parallel, delayed

    tests = [folds == fold for fold in sorted(set(folds))]
    predicted = np.empty(len(labels), object)
    for test, found in zip(tests, Parallel(CORES)(delayed(fit)(inputs, labels, test) for test in tests), strict=True):
        predicted[test] = found
    print(json.dumps(predicted.tolist()))


if __name__ == "__main__":
    main()
