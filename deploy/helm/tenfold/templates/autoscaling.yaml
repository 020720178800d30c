{{- $name := include "tenfold.name" . }}
{{- $pools := include "tenfold.pools" . | fromYaml }}
{{- $scaled := dict }}
{{- /* A pod with a GPU also runs nbsvm and commands, but is started for them only if no CPU pool can be. */}}
{{- $onCpu := dict }}
{{- range $key, $pool := $pools }}
{{- if $pool.autoscaling.enabled }}{{ $_ := set $scaled $key $pool }}{{ end }}
{{- if and (eq $pool.device "cpu") (or $pool.autoscaling.enabled $pool.replicas) }}
{{- $_ := set $onCpu "nbsvm" true }}
{{- if $pool.allowCommands }}{{ $_ := set $onCpu "command" true }}{{ end }}
{{- end }}
{{- end }}
{{- range $key, $pool := $scaled }}
{{- $cuda := eq $pool.device "cuda" }}
{{- $kinds := list $pool.device }}
{{- if and $cuda (not $onCpu.nbsvm) }}{{ $kinds = append $kinds "nbsvm" }}{{ end }}
{{- if and $pool.allowCommands (not (and $cuda $onCpu.command)) }}{{ $kinds = append $kinds "command" }}{{ end }}
{{- $slots := ternary (mul $pool.gpus ($pool.jobs | default 8)) ($pool.jobs | default 1) $cuda }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-{{ $key }}
  labels: {{- include "tenfold.labels" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ $name }}-{{ $key }}
  advanced:
    horizontalPodAutoscalerConfig:
      {{- /* KEDA refuses a name of over 63 characters, which its own prefix can bring about. */}}
      name: {{ $usual := printf "keda-hpa-%s-%s" $name $key }}{{ ternary $usual (trimPrefix "keda-hpa-" $usual) (le (len $usual) 63) }}
  minReplicaCount: {{ $pool.autoscaling.minReplicas }}
  maxReplicaCount: {{ $pool.autoscaling.maxReplicas }}
  pollingInterval: 10
  cooldownPeriod: {{ $pool.autoscaling.cooldownSeconds }}
  triggers:
    {{- range $kinds }}
    - type: metrics-api
      metadata:
        url: https://{{ include "tenfold.host" $ }}:7011/demand
        valueLocation: {{ . }}
        targetValue: {{ $pool.autoscaling.tasksPerPod | default $slots | quote }}
        # Some releases of KEDA read the first. Others read the second, and trust an authority only in mode `tls`.
        authMode: bearer
        authModes: bearer,tls
      authenticationRef:
        name: {{ $name }}
    {{- end }}
{{- end }}
{{- if $scaled }}
{{- $unused := genSelfSignedCert "keda" nil nil 36500 }}
---
# Mode `tls` insists on a client certificate. The coordinator never asks for it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-keda
  labels: {{- include "tenfold.labels" (list . "worker") | nindent 4 }}
data:
  tls.crt: {{ b64enc $unused.Cert }}
  tls.key: {{ b64enc $unused.Key }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ $name }}
  labels: {{- include "tenfold.labels" (list . "worker") | nindent 4 }}
spec:
  secretTargetRef:
    - { parameter: token, name: {{ include "tenfold.secret" . | quote }}, key: viewer.token }
    - { parameter: ca, name: {{ include "tenfold.secret" . | quote }}, key: ca.crt }
    - { parameter: cert, name: {{ $name }}-keda, key: tls.crt }
    - { parameter: key, name: {{ $name }}-keda, key: tls.key }
{{- end }}
