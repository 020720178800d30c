#!/usr/bin/env bash
# Checks an NVIDIA card, from the archive that pack-card.sh makes. It needs no network.
#
# Usage: card.sh [FLAGS OF speed.py...]
# PYTHON names a Python with PyTorch and scikit-learn. DEVICE=cpu rehearses without a card.
set -euo pipefail
cd "$(dirname "$0")"

device=${DEVICE:-cuda}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "Every kernel against the plain operations, and then a small study:"
./tenfold run quickstart.toml --device "$device" --check-kernels --state "$work/state" --out "$work/out"
"${PYTHON:-python3}" speed.py --tenfold tenfold --device "$device" --parts study --data mr.tsv imdb.tsv --jobs 5 \
  --study-words 2500000 "$@"
