"""Makes an encoder of BERT-base's shape with random weights, so that its speed can be measured with no network.

Usage: random_bert.py DATA.tsv FOLDER
"""

import sys

import tokenizers
import transformers
from corpora import labelled_lines


def main() -> None:
    data, folder = sys.argv[1:]
    words = tokenizers.BertWordPieceTokenizer()
    words.train_from_iterator((line.partition("\t")[2] for line in labelled_lines(data)), show_progress=False)
    # Only a tokenizer that is made from a vocabulary adds the special tokens.
    complete = tokenizers.Tokenizer.from_str(tokenizers.BertWordPieceTokenizer(words.get_vocab()).to_str())
    transformers.PreTrainedTokenizerFast(tokenizer_object=complete, pad_token="[PAD]").save_pretrained(folder)
    transformers.BertModel(transformers.BertConfig()).save_pretrained(folder)


if __name__ == "__main__":
    main()
