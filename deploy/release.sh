#!/usr/bin/env bash
# Builds a release archive and its checksum in target/dist, and prints the archive's path.
#
# Usage: deploy/release.sh [FEATURES], as in `deploy/release.sh cuda`
set -euo pipefail
cd "$(dirname "$0")/.."

features=${1:-}
target=${CARGO_TARGET_DIR:-target}
cargo build --release --locked --features "$features"
program=$target/release/tenfold
name=tenfold-$("$program" --version | cut -d' ' -f2)-$(rustc --print host-tuple)${features:+-${features//,/-}}

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$staging/$name/completions" "$target/dist"
strip -o "$staging/$name/tenfold" "$program"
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
