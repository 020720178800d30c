"""Writes sample.csv: made-up one-line reviews, for trying Tenfold offline.

No person wrote or labelled them. A small grammar joins opinions, and the label follows from its rules: a negation
flips an opinion, even from a few words away, and in a contrast the main clause decides. Counting words is therefore
not enough, and models that read in order can do better. One label in twenty is flipped at random.
"""

import csv
import random
from pathlib import Path

ROWS = 1200
NOISE = 0.05

THINGS = ["the plot", "the acting", "the music", "the ending", "the dialogue", "the pacing", "the cast", "the story"]
OPINIONS = {
    True: ["great", "moving", "clever", "funny", "gripping", "lovely"],
    False: ["dull", "clumsy", "tedious", "flat", "silly", "awful"],
}
DEGREES = ["", "really", "all that", "very", "exactly", "at all", "quite so"]
PLAIN_DEGREES = ["", "really", "very", "quite", "exactly that"]
ASIDES = ["i saw it on sunday", "we went with friends", "it runs two hours", "my sister chose it"]


def opinion(dice: random.Random, positive: bool) -> str:
    thing = dice.choice(THINGS)
    if dice.random() < 0.35:
        return (
            f"{thing} is {dice.choice(['not', 'never'])} {dice.choice(DEGREES)} {dice.choice(OPINIONS[not positive])}"
        )
    return f"{thing} is {dice.choice(PLAIN_DEGREES)} {dice.choice(OPINIONS[positive])}"


def review(dice: random.Random, positive: bool) -> str:
    main, other = opinion(dice, positive), opinion(dice, not positive)
    forms = [main, main, f"{other}, but {main}", f"although {other}, {main}", f"{main}, although {other}"]
    sentences = [dice.choice(forms)]
    if dice.random() < 0.4:
        sentences.insert(dice.randrange(2), dice.choice(ASIDES))
    return " ".join(" ".join(sentence.split()).capitalize() + "." for sentence in sentences)


def main() -> None:
    dice = random.Random(0)
    rows: dict[str, str] = {}
    while len(rows) < ROWS:
        positive = len(rows) % 2 == 0
        rows.setdefault(review(dice, positive), "positive" if positive != (dice.random() < NOISE) else "negative")
    with Path(__file__).with_name("sample.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("text", "label"), *rows.items()])


if __name__ == "__main__":
    main()
