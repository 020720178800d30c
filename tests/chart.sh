#!/usr/bin/env bash
# Lints the Helm chart, renders every option, and checks what the options should bring about.
set -euo pipefail
chart=$(dirname "$0")/../deploy/helm/tenfold

# rendered VALUES TEMPLATE
rendered() { helm template t "$chart" --values "$chart/$1" --show-only "templates/$2.yaml"; }

# expect COUNT TEXT VALUES TEMPLATE
expect() {
  local text found
  text=$(rendered "$3" "$4")
  found=$(grep --count --fixed-strings -- "$2" <<<"$text" || true)
  [[ $found == "$1" ]] || { echo "$4 with $3 has \"$2\" $found times, not $1" >&2 && exit 1; }
}

all=ci/everything-values.yaml cards=ci/cards-only-values.yaml
for values in values.yaml $all $cards; do
  helm lint --strict --quiet "$chart" --values "$chart/$values"
  expect 0 user.access "$values" workers
  expect 0 tls.key "$values" workers
  expect 0 ca.key "$values" coordinator
  expect 1 serviceAccountName "$values" coordinator
  expect 0 serviceAccountName "$values" workers
done

expect 0 --allow-commands values.yaml workers
expect 2 --allow-commands $all workers
expect 1 'nvidia.com/gpu: 2' $all workers
expect 1 'tenfold:1.2-cuda' $all workers
# An autoscaler owns the number of the other two pools.
expect 1 'replicas:' $all workers
expect 1 '--blobs=s3://studies/tenfold' $all coordinator
expect 2 'kind: Ingress' $all ingress
expect 2 'kind: NetworkPolicy' $all networkpolicy
expect 1 'key: viewer.token' $all servicemonitor
expect 2 'minReplicaCount: 0' $all autoscaling
expect 0 'valueLocation: nbsvm' $all autoscaling
expect 1 'valueLocation: nbsvm' $cards autoscaling
expect 1 'kind: Deployment' $cards workers
expect 1 'secretName: "mine"' $cards coordinator
expect 0 runAsUser $cards coordinator

expect 1 role-arn $all serviceaccount

long=$(helm template "$(printf 'n%.0s' {1..53})" "$chart" --set pools.sixteen-letters0.autoscaling.enabled=true --show-only templates/autoscaling.yaml)
grep --after-context 1 horizontalPodAutoscalerConfig <<<"$long" | grep --quiet --extended-regexp 'name: .{1,63}$'

for mistake in pools.cpu.replica=3 pools.cpu.device=gpu pools.Big.replicas=1 s3.url=bucket; do
  if helm template t "$chart" --set "$mistake" &>/dev/null; then
    echo "the schema lets $mistake pass" >&2 && exit 1
  fi
done
echo "The chart renders as it should."
