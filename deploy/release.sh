#!/usr/bin/env bash
# Builds a manylinux wheel and an archive with its checksum in target/dist, and prints the archive's path.
# It needs `pip install "maturin[zig]"`. Zig links against an old glibc, so that both run on older systems.
#
# Usage: deploy/release.sh [FEATURES], as in `deploy/release.sh cuda`
set -euo pipefail
cd "$(dirname "$0")/.."

features=${1:-}
target=${CARGO_TARGET_DIR:-target}
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
maturin build --release --zig --compatibility manylinux_2_28 ${features:+--features "$features"} --out "$staging/wheel" >&2
python3 -m zipfile --extract "$staging"/wheel/*.whl "$staging/unpacked"
program=$(echo "$staging"/unpacked/*.data/scripts/tenfold)
chmod +x "$program"
name=tenfold-$("$program" --version | cut -d' ' -f2)-$(rustc --print host-tuple)${features:+-${features//,/-}}

mkdir -p "$staging/$name/completions" "$target/dist"
cp "$staging"/wheel/*.whl "$target/dist"
cp "$program" "$staging/$name/tenfold"
"$program" schema >"$staging/$name/study.schema.json"
"$program" completions bash >"$staging/$name/completions/tenfold.bash"
"$program" completions zsh >"$staging/$name/completions/_tenfold"
"$program" completions fish >"$staging/$name/completions/tenfold.fish"
# Only files under version control, so that no results or access files lying about are shipped.
git ls-files -z README.md CHANGELOG.md 'LICENSE-*' docs examples deploy | xargs -0 cp --parents -t "$staging/$name"

tar --create --gzip --owner=0 --group=0 --sort=name --file "$target/dist/$name.tar.gz" --directory "$staging" "$name"
cd "$target/dist"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$PWD/$name.tar.gz"
