{{- $own := list . "worker" }}
{{- $secret := .Values.credentials.existingSecret | default (printf "%s-worker" (include "tenfold.name" .)) }}
{{- range $name, $pool := include "tenfold.pools" . | fromYaml }}
{{- $cuda := eq $pool.device "cuda" }}
{{- $resources := $pool.resources | default dict }}
{{- if $cuda }}
{{- $resources = mergeOverwrite (dict "limits" (dict "nvidia.com/gpu" $pool.gpus)) $resources }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tenfold.name" $ }}-{{ $name }}
  labels: {{- include "tenfold.labels" $own | nindent 4 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  # A full cluster has no room for a new pod beside the old, and a worker that stops gives its tasks back.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 100% }
  selector:
    matchLabels:
      {{- include "tenfold.selector" $own | nindent 6 }}
      tenfold/pool: {{ quote $name }}
  template:
    metadata:
      labels:
        {{- include "tenfold.podLabels" $own | nindent 8 }}
        tenfold/pool: {{ quote $name }}
      annotations: {{- toYaml $.Values.podAnnotations | nindent 8 }}
    spec:
      {{- include "tenfold.pod" (list $ $pool) | nindent 6 }}
      terminationGracePeriodSeconds: 15
      # The pause process then reaps what a command leaves behind.
      shareProcessNamespace: {{ $pool.allowCommands }}
      containers:
        - name: worker
          image: {{ $pool.image | default (printf "%s%s" (include "tenfold.image" $) (ternary "-cuda" "" $cuda)) | quote }}
          {{- include "tenfold.container" $ | nindent 10 }}
          args:
            - worker
            - --access=/etc/tenfold/worker.access
            - --coordinator={{ include "tenfold.host" $ }}:7010
            - --device={{ $pool.device }}
            - --state=/var/lib/tenfold
            - --cache-gib={{ $pool.cacheGiB }}
            - --health=0.0.0.0:7012
            - --log-format={{ $.Values.logFormat }}
            {{- if $pool.allowCommands }}
            - --allow-commands
            {{- end }}
          env:
            - name: TENFOLD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            {{- if $pool.jobs }}
            - { name: TENFOLD_JOBS, value: {{ quote $pool.jobs }} }
            {{- end }}
            # With no limit it would see all that the node has.
            {{- range $flag, $resource := dict "CORES" "cpu" "MEMORY" "memory" }}
            {{- $bound := ternary "limits" "requests" (not (empty (dig "limits" $resource "" $resources))) }}
            {{- if and (dig $bound $resource "" $resources) (or $cuda (not $pool.jobs)) }}
            - name: TENFOLD_{{ $flag }}
              valueFrom: { resourceFieldRef: { resource: {{ $bound }}.{{ $resource }} } }
            {{- end }}
            {{- end }}
            {{- with $pool.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: health, containerPort: 7012 }
          # It answers once its devices have been tried, whether or not the coordinator is there.
          startupProbe:
            httpGet: &health { path: /healthz, port: health }
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe: { httpGet: *health, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {{- toYaml $resources | nindent 12 }}
          volumeMounts:
            - { name: cache, mountPath: /var/lib/tenfold }
            - { name: credentials, mountPath: /etc/tenfold, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        {{- include "tenfold.secretVolume" (list $secret "worker.access") | nindent 8 }}
{{- end }}
