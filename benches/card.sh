#!/usr/bin/env bash
# Checks an NVIDIA card, from the archive that pack-card.sh makes. It needs no network.
#
# Usage: card.sh [start|kernels|recurrent|encoder [FLAGS OF THAT PART'S SCRIPT...]]
# With no part it runs them all. PYTHON names a Python with PyTorch, transformers and scikit-learn.
# DEVICE=cpu rehearses without a card.
set -euo pipefail
cd "$(dirname "$0")"

device=${DEVICE:-cuda}
python=$(command -v "${PYTHON:-python3}")
# Tenfold then finds NVRTC among that Python's wheels.
PATH=$(dirname "$python"):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

small_study() {
  ./tenfold run quickstart.toml --device "$device" --state "$work/state" --out "$work/out" "$@"
}

run_part() {
  case $1 in
    start) small_study "${@:2}" ;;
    kernels) small_study --check-kernels "${@:2}" ;;
    recurrent)
      "$python" speed.py --tenfold tenfold --device "$device" --parts study --data mr.tsv imdb.tsv --jobs 5 \
        --study-words 2500000 "${@:2}"
      ;;
    encoder)
      "$python" random_bert.py imdb.tsv "$work/bert"
      for data in mr.tsv imdb.tsv; do
        "$python" tuning.py speed --tenfold tenfold --device "$device" --pretrained "$work/bert" --data "$data" \
          --precision int8 --torch "--attention sdpa" "${@:2}"
      done
      ;;
    *)
      echo "The parts are start, kernels, recurrent and encoder." >&2
      exit 2
      ;;
  esac
}

if (($#)); then
  run_part "$@"
else
  for part in start kernels recurrent encoder; do
    printf '\n== %s (%d s)\n' "$part" "$SECONDS"
    run_part "$part"
  done
fi
