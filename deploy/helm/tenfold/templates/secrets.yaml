{{- if not .Values.credentials.existingSecret }}
{{- $name := include "tenfold.name" . }}
{{- $kept := dig "data" dict (lookup "v1" "Secret" .Release.Namespace $name) }}
{{- $user := get $kept "user.token" | b64dec | default (randAlphaNum 48) }}
{{- $worker := get $kept "worker.token" | b64dec | default (randAlphaNum 48) }}
{{- /* Access files trust the authority, so a certificate with other names leaves them good. */}}
{{- $authority := dict "Cert" (get $kept "ca.crt" | b64dec) "Key" (get $kept "ca.key" | b64dec) }}
{{- $certificate := dict "Cert" (get $kept "tls.crt" | b64dec) "Key" (get $kept "tls.key" | b64dec) }}
{{- $names := include "tenfold.certificateNames" . }}
{{- if not $authority.Key }}
{{- $authority = genCA "tenfold" 36500 }}
{{- end }}
{{- if or (not (hasKey $kept "ca.key")) (ne $names (get $kept "names" | b64dec)) }}
{{- $signer := buildCustomCert (b64enc $authority.Cert) (b64enc $authority.Key) }}
{{- $certificate = genSignedCert "tenfold-coordinator" (list "127.0.0.1") (splitList "," $names | compact) 36500 $signer }}
{{- end }}
{{- $access := "address = \"%s\"\ntoken = \"%s\"\n%scertificate = \"\"\"\n%s\"\"\"\n" }}
{{- $inside := printf "%s:7010" (include "tenfold.host" .) }}
{{- $userAccess := printf $access $inside $user "" $authority.Cert }}
{{- with .Values.ingress.grpc.host }}
{{- /* The controller routes by the name that the client asks for. */}}
{{- $userAccess = printf $access (printf "%s:443" .) $user (printf "server_name = \"%s\"\n" .) $authority.Cert }}
{{- end }}
{{- $workerAccess := printf $access $inside $worker "" $authority.Cert }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "tenfold.labels" (list . "coordinator") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  ca.crt: {{ b64enc $authority.Cert }}
  ca.key: {{ b64enc $authority.Key }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  names: {{ b64enc $names }}
  user.token: {{ b64enc $user }}
  worker.token: {{ b64enc $worker }}
  viewer.token: {{ printf "tenfold viewer %s" $user | sha256sum | trunc 32 | b64enc }}
  user.access: {{ b64enc $userAccess }}
  worker.access: {{ b64enc $workerAccess }}
---
# A Secret of their own, because a node may read the whole of any Secret that one of its pods mounts.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-worker
  labels: {{- include "tenfold.labels" (list . "worker") | nindent 4 }}
data:
  worker.access: {{ b64enc $workerAccess }}
{{- end }}
