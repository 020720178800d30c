#!/usr/bin/env bash
# Tries the chart on the current kubectl context, in a new `restricted` namespace that it deletes afterwards.
#
# It submits a sweep to three workers through a port-forward. While that runs it deletes a worker and the coordinator,
# scales the pool and upgrades the release. The predictions must equal a local run's, and outlive an uninstall.
#
# Usage: deploy/drill.sh REPOSITORY:TAG [HELM FLAGS...]
# It needs kubectl, helm, and as $TENFOLD or on the PATH the image's release of tenfold. Predictions are equal on one
# kind of CPU only, so this machine's must be like the nodes'.
set -euo pipefail

image=${1:?name the image as REPOSITORY:TAG}
extra=("${@:2}")
here=$(dirname "$(realpath "$0")")
tenfold=$(realpath "$(command -v "${TENFOLD:-tenfold}")")
namespace=tenfold-drill-$RANDOM
port=${DRILL_PORT:-17010}
work=$(mktemp -d)
export TENFOLD_ACCESS=$work/user.access TENFOLD_COORDINATOR=127.0.0.1:$port

say() { printf '\n-- %s (%d s)\n' "$1" "$SECONDS"; }
fail() { echo "drill: $1" >&2 && exit 1; }
kube() { kubectl --namespace "$namespace" "$@"; }

clean_up() {
  local status=$?
  if ((status)); then
    kube get pods,events || true
    kube logs --selector app.kubernetes.io/instance=drill --prefix --tail 20 || true
    tail -n 20 "$work"/*.log || true
  fi
  jobs -p | xargs -r kill 2>/dev/null || true
  kubectl delete namespace "$namespace" --ignore-not-found --wait=false
  rm -rf "$work"
  exit "$status"
}

# Until the last upgrade a tight CPU limit keeps the sweep from ending early.
release() {
  helm upgrade --install drill "$here/helm/tenfold" --namespace "$namespace" --wait --timeout 5m \
    --set "image.repository=${image%:*}" --set-string "image.tag=${image##*:}" \
    --set workers.resources.requests.cpu=50m,workers.resources.requests.memory=128Mi "${extra[@]}" "$@" >"$work/helm.log"
}

# A port-forward ends with its pod.
forward() {
  trap 'jobs -p | xargs -r kill; exit' TERM
  while true; do
    kubectl --namespace "$namespace" port-forward service/drill-tenfold "$port:7010" &
    wait $! || sleep 1
  done
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 180))
  until "${@:2}"; do
    ((SECONDS < deadline)) || fail "timed out waiting for $1"
    sleep 0.5
  done
}

status() { timeout 10 "$tenfold" status --json "$@" 2>/dev/null; }
has_workers() { [[ $(status | grep -c '"slots"') == "$1" ]]; }
trained() { status drill | sed -n 's/.*"trained": \([0-9]*\).*/\1/p' | head -n 1; }
is_past() {
  kill -0 "$submitter" 2>/dev/null || fail "the sweep ended before the drill did"
  [[ $(trained) -gt $1 ]]
}
makes_progress() {
  await "the coordinator" is_past 0
  await "another task" is_past "$(trained)"
}

cp "$here/../examples/sample.csv" "$work"
cat >"$work/drill.toml" <<'STUDY'
datasets.sample.path = "sample.csv"
search = { method = "tpe", trials = 24, parallel = 6 }
models.baseline.kind = "nbsvm"

[models.net]
kind = "lstm"
pooling = "self-attention"
embedding = 32
sweep = { hidden = [32, 48, 64], learning_rate = { min = 2e-3, max = 2e-2, log = true } }
STUDY

say "Running the sweep on this machine"
"$tenfold" run "$work/drill.toml" --device cpu --state "$work/state" --out "$work/local" &>"$work/local.log"

say "Installing into $namespace"
kubectl create namespace "$namespace"
trap clean_up EXIT
kubectl label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted
release --set pools.cpu.replicas=3,workers.resources.limits.cpu=100m
helm test drill --namespace "$namespace" >"$work/helm.log"
(umask 077 && kube get secret drill-tenfold -o 'jsonpath={.data.user\.access}' | base64 --decode >"$TENFOLD_ACCESS")
forward &>"$work/forward.log" &
await "three workers" has_workers 3

say "Submitting it"
timeout 900 "$tenfold" submit "$work/drill.toml" --wait --out "$work/cluster" &>"$work/submit.log" &
submitter=$!
makes_progress

say "Deleting a worker"
kube delete "$(kube get pods --selector app.kubernetes.io/component=worker -o name | head -n 1)"
makes_progress

say "Killing the coordinator"
kube delete pod drill-tenfold-0 --grace-period=1
makes_progress

say "Scaling to five workers"
kube scale deployment drill-tenfold-cpu --replicas=5
await "five workers" has_workers 5
makes_progress

say "Upgrading, which replaces every pod"
release --set pools.cpu.replicas=5 --set-string podAnnotations.drill=upgraded
wait "$submitter"
diff --brief --recursive "$work/local/predictions" "$work/cluster/predictions"
echo "The cluster's $(wc -l <"$work/cluster/predictions/sample.csv") lines of predictions equal the local run's."

say "Uninstalling and installing again"
helm uninstall drill --namespace "$namespace" --wait >"$work/helm.log"
release --set pools.cpu.replicas=0
await "the coordinator" has_workers 0
await "the report" "$tenfold" report drill --out "$work/kept" &>"$work/report.log"
diff --brief --recursive "$work/local/predictions" "$work/kept/predictions"
say "The drill has passed"
