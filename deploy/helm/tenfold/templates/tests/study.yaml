# Trains a tiny study through the Service with the user's access file. With no worker to be had, it only asks for the status.
{{- $name := printf "%s-test" (include "tenfold.name" .) }}
{{- $trains := false }}
{{- range include "tenfold.pools" . | fromYaml }}
{{- $trains = or $trains .autoscaling.enabled .replicas }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "tenfold.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  # A new seed for each revision of the release, so that nothing is reused.
  helm-test.toml: |
    seed = {{ .Release.Revision }}
    cv.folds = 2
    datasets.rows.path = "rows.csv"
    models.gru = { kind = "gru", hidden = 8, embedding = 8, epochs = 2 }
  rows.csv: |
    text,label
    {{- range until 20 }}
    row {{ . }} is good,positive
    row {{ . }} is bad,negative
    {{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  labels: {{- include "tenfold.podLabels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "tenfold.pod" (list . .Values.coordinator) | nindent 2 }}
  # Just after an install the Service may not lead anywhere yet.
  restartPolicy: OnFailure
  activeDeadlineSeconds: 600
  containers:
    - name: test
      image: {{ include "tenfold.image" . | quote }}
      {{- include "tenfold.container" . | nindent 6 }}
      args: {{ if $trains }}[submit, /study/helm-test.toml, --out=/tmp/results]{{ else }}[status]{{ end }}
      env:
        - { name: TENFOLD_ACCESS, value: /etc/tenfold/user.access }
        - { name: TENFOLD_COORDINATOR, value: "{{ include "tenfold.host" . }}:7010" }
      resources:
        requests: { cpu: 10m, memory: 64Mi }
        limits: { memory: 256Mi }
      volumeMounts:
        - { name: study, mountPath: /study }
        - { name: credentials, mountPath: /etc/tenfold, readOnly: true }
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: study, configMap: { name: {{ $name }} } }
    - { name: tmp, emptyDir: {} }
    {{- include "tenfold.secretVolume" (list (include "tenfold.secret" .) "user.access") | nindent 4 }}
