#!/usr/bin/env bash
# Builds the image from the Dockerfile with no network, and runs drill.sh with it on a throw-away local cluster.
#
# Usage, as root and after `deploy/local-cluster install`: deploy/local-drill.sh TENFOLD
# It exits with 77 where this machine cannot run the cluster.
set -euo pipefail

program=$(realpath "${1:?name the tenfold program}")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
builder() { buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }

# Like the default base, this one has the C libraries and no shell.
base=$(builder from scratch)
for library in $(ldd "$program" | grep -o '/[^ ]*'); do
  builder copy --quiet "$base" "$(realpath "$library")" "$library"
done
builder commit --quiet "$base" localhost/base:local

mkdir "$work/context"
strip -o "$work/context/tenfold" "$program"
builder bud --quiet --pull-never --isolation chroot --file "$here/Dockerfile" --tag localhost/tenfold:local \
  --build-arg ORIGIN=prebuilt --build-arg CPU_BASE=localhost/base:local "$work/context"
builder push --quiet localhost/tenfold:local "docker-archive:$work/image.tar:localhost/tenfold:local"

"$here/local-cluster" up || exit 77
trap '"$here/local-cluster" down; rm -rf "$work"' EXIT
"$here/local-cluster" load "$work/image.tar"
TENFOLD=$program "$here/local-cluster" exec "$here/drill.sh" localhost/tenfold:local

# The API server's verdict on the other options. It does not know KEDA's kinds, or Prometheus's.
"$here/local-cluster" exec helm template all "$here/helm/tenfold" --values "$here/helm/tenfold/ci/everything-values.yaml" \
  --set serviceMonitor.enabled=false,pools.cpu.autoscaling.enabled=false,pools.gpu.autoscaling.enabled=false \
  --skip-tests | "$here/local-cluster" exec kubectl create --dry-run=server --validate=strict --filename -
