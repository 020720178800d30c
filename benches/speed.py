"""Tenfold beside its baselines, in one run and taking turns. Each part prints a table.

training   tokens a second on one core, for every encoder, pooling and size, beside PyTorch at its fastest settings
study      ten folds from command to report, on every core: time, memory and accuracy
nbsvm      beside scikit-learn, reading and tokenising included
predict    beside PyTorch, on one text and on many
waits      everything else that a user waits for, at a usual size and at ten times that
"""

import re
import tempfile
from pathlib import Path

import baselines
import training
import waits

from common import arguments, cores

PARTS = {
    "training": training.tokens_a_second,
    "study": training.whole_studies,
    "nbsvm": baselines.nbsvm,
    "predict": baselines.predict,
    "waits": waits.waits,
}


def main() -> None:
    parser = arguments(__doc__)
    kinds = "mr, imdb, FILE.tsv of label<TAB>text lines, FILE.csv:LABEL:TEXT, or FILE.tar.gz with neg and pos folders"
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", nargs="*", default=["mr", "imdb"], help=kinds)
    parser.add_argument("--other", nargs="+", default=[], help="more data, on which a few networks are timed")
    parser.add_argument("--vectors", type=lambda name: Path(name).resolve(), help="a word2vec binary file, 300 wide")
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the rows of `training` to keep")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each side, whose best counts")
    parser.add_argument("--jobs", type=int, default=cores(), help="folds at once in `study`")
    parser.add_argument("--epochs", type=int, default=3, help="of `study`")
    parser.add_argument("--study-words", type=int, default=500_000, help="`study` takes a sample of larger data")
    args = parser.parse_args()
    for part in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](args, Path(folder))


if __name__ == "__main__":
    main()
