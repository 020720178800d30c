"""The baseline for `predict`: labels one share of a file's lines with the PyTorch network, on one core.

It takes the flags of torch_cv.py, where DATA is a file of texts and `--folds N --run K` picks share K of N. The weights
are untrained, which costs the same. The last line that it prints is the seconds that it took once PyTorch had started.
"""

import sys
import time

import torch
import torch_cv
from torch_model import Classifier


def main() -> None:
    parser = torch_cv.parser()
    parser.add_argument("--words", type=open, required=True, help="the vocabulary, a word on each line")
    args = parser.parse_args()
    torch_cv.use_one_core()
    ids = {word: number for number, word in enumerate(args.words.read().split("\n"), 2)}
    model, started = Classifier(args, len(ids) + 2, 2).eval(), time.perf_counter()
    if args.precision == "bf16":
        model.bfloat16()
    lines = args.data.read_text("utf-8").split("\n")[:-1][args.run[0] :: args.folds]
    texts = [torch_cv.tokenise(line, args.max_length) for line in lines]
    order, found = torch.tensor([len(text) for text in texts]).argsort(), torch.empty(len(texts), 2)
    with torch.inference_mode():
        for rows in order.split(args.batch):
            found[rows] = model([torch_cv.encode(args, ids, texts[row]) for row in rows.tolist()])[0].softmax(1)
    sys.stdout.writelines(f"{row},{int(b > a)},{a:.7f},{b:.7f}\n" for row, (a, b) in enumerate(found.tolist()))
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
