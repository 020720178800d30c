#!/usr/bin/env bash
# Packs all that card.sh needs into target/card.tar.gz: the program, the benchmarks, MR and 10,000 reviews of IMDB.
#
# It reads the datasets from TENFOLD_DATA, or from where `tenfold inspect builtin:mr` and `builtin:imdb` put them.
set -euo pipefail
cd "$(dirname "$0")/.."

target=${CARGO_TARGET_DIR:-target}
cargo build --release --locked --features cuda
rm -rf "$target/card"
mkdir "$target/card"
strip -o "$target/card/tenfold" "$target/release/tenfold"
cp benches/*.py benches/card.sh examples/{quickstart.toml,sample.csv} "$target/card"
python3 benches/corpora.py mr 10662 >"$target/card/mr.tsv"
python3 benches/corpora.py imdb 10000 >"$target/card/imdb.tsv"
tar --create --gzip --file "$target/card.tar.gz" --directory "$target" card
du --si "$target/card.tar.gz"
