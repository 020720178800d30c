# Every option that the defaults leave off.
image: { repository: registry.example.org/tenfold, tag: "1.2", pullPolicy: Always, pullSecrets: [registry] }
podAnnotations: { owner: research }
podLabels: { team: nlp }
logFormat: json
coordinator:
  storageClass: fast
  serviceAccountAnnotations: { eks.amazonaws.com/role-arn: blobs }
  env: [{ name: TENFOLD_LEASE, value: 1m }]
  nodeSelector: { disk: ssd }
  tolerations: [{ key: steady, operator: Exists }]
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - { weight: 1, podAffinityTerm: { topologyKey: zone, labelSelector: {} } }
workers: { allowCommands: true }
pools:
  cpu:
    jobs: 4
    allowCommands: false
    autoscaling: { enabled: true, maxReplicas: 50 }
  python:
    replicas: 0
    image: registry.example.org/tenfold-python:1
    env: [{ name: HF_HOME, value: /tmp/models }]
  gpu:
    device: cuda
    gpus: 2
    runtimeClassName: nvidia
    nodeSelector: { accelerator: h100 }
    tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
    autoscaling: { enabled: true }
service: { type: LoadBalancer, annotations: { scheme: internal } }
s3: { url: "s3://studies/tenfold", region: eu-west-1, endpoint: "http://minio.storage.svc:9000", existingSecret: s3 }
ingress:
  className: nginx
  grpc: { host: tenfold.example.org }
  dashboard: { host: dashboard.example.org, tlsSecret: dashboard-tls }
serviceMonitor: { enabled: true, labels: { release: prometheus } }
networkPolicy:
  enabled: true
  coordinatorPeers: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: keda } } }]
  workerEgress: [{ ports: [{ port: 443 }] }]
