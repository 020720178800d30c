{{- $own := list . "coordinator" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "tenfold.name" . }}
  labels: {{- include "tenfold.labels" $own | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ include "tenfold.name" . }}
  # So that an upgrade can replace a pod that never became ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "tenfold.selector" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tenfold.podLabels" $own | nindent 8 }}
      annotations:
        # It reads its certificate once, so new names must restart it.
        tenfold/certificate-names: {{ include "tenfold.certificateNames" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "tenfold.pod" (list . .Values.coordinator) | nindent 6 }}
      serviceAccountName: {{ include "tenfold.name" . }}
      containers:
        - name: coordinator
          image: {{ include "tenfold.image" . | quote }}
          {{- include "tenfold.container" . | nindent 10 }}
          args:
            - coordinator
            - --listen=0.0.0.0:7010
            - --web=0.0.0.0:7011
            - --advertise={{ include "tenfold.host" . }}
            - --state=/var/lib/tenfold
            - --credentials=/etc/tenfold
            - --log-format={{ .Values.logFormat }}
            {{- with .Values.s3.url }}
            - {{ printf "--blobs=%s" . | quote }}
            {{- end }}
          env:
            {{- with .Values.s3.region }}
            - { name: AWS_REGION, value: {{ quote . }} }
            {{- end }}
            {{- with .Values.s3.endpoint }}
            - { name: AWS_ENDPOINT, value: {{ quote . }} }
            - { name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }} }
            {{- end }}
            {{- with .Values.coordinator.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.s3.existingSecret }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          ports:
            - { name: grpc, containerPort: 7010 }
            - { name: web, containerPort: 7011 }
          # The kubelet's gRPC probe cannot speak TLS, but its HTTP probe can.
          startupProbe:
            httpGet: &health { path: /healthz, port: web, scheme: HTTPS }
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe: { httpGet: *health, periodSeconds: 5, timeoutSeconds: 5 }
          livenessProbe: { httpGet: *health, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {{- toYaml .Values.coordinator.resources | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/tenfold }
            - { name: credentials, mountPath: /etc/tenfold, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- include "tenfold.secretVolume" (list (include "tenfold.secret" .) "tls.crt" "tls.key" "user.access" "worker.access") | nindent 8 }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.coordinator.storage }} }
