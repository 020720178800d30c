{{/* Short enough that a pool's name, or a StatefulSet's revision, still fits in a label. */}}
{{- define "tenfold.name" -}}
{{- ternary .Release.Name (printf "%s-tenfold" .Release.Name) (contains "tenfold" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "tenfold.host" -}}
{{ include "tenfold.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "tenfold.secret" -}}
{{ .Values.credentials.existingSecret | default (include "tenfold.name" .) }}
{{- end -}}

{{/* The names in the certificate. Clients check the first unless their access file says otherwise. */}}
{{- define "tenfold.certificateNames" -}}
{{ list "tenfold-coordinator" "localhost" (include "tenfold.host" .) .Values.ingress.grpc.host | compact | join "," }}
{{- end -}}

{{- define "tenfold.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* These three take a list of the root and a component. */}}
{{- define "tenfold.selector" -}}
app.kubernetes.io/name: tenfold
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "tenfold.labels" -}}
{{ include "tenfold.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "tenfold.podLabels" -}}
{{ include "tenfold.labels" . }}
{{- with (first .).Values.podLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Each pool with the settings that it leaves out taken from `workers`, as YAML. */}}
{{- define "tenfold.pools" -}}
{{- $pools := dict -}}
{{- range $name, $own := .Values.pools -}}
{{- if kindIs "map" $own -}}
{{- $_ := set $pools $name (mergeOverwrite (deepCopy $.Values.workers) (deepCopy $own)) -}}
{{- end -}}
{{- end -}}
{{ toYaml $pools }}
{{- end -}}

{{/* What every pod's spec has. It takes a list of the root and the values that place the pod. */}}
{{- define "tenfold.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
# A Service would otherwise set TENFOLD_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
  {{- with $values.userId }}
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  fsGroup: {{ int64 . }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "tenfold.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}

{{/* A volume with only some keys of a Secret. It takes a list of the Secret's name and those keys. */}}
{{- define "tenfold.secretVolume" -}}
- name: credentials
  secret:
    secretName: {{ first . | quote }}
    defaultMode: 288 # 0440
    items:
      {{- range rest . }}
      - { key: {{ . }}, path: {{ . }} }
      {{- end }}
{{- end -}}
