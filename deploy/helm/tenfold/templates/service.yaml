apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenfold.name" . }}
  labels: {{- include "tenfold.labels" (list . "coordinator") | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tenfold.selector" (list . "coordinator") | nindent 4 }}
  ports:
    - { name: grpc, port: 7010, targetPort: grpc, appProtocol: tls }
    - { name: web, port: 7011, targetPort: web, appProtocol: https }
