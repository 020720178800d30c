image:
  repository: tenfold
  # The chart's appVersion unless set. Pools with a GPU add "-cuda" to it.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Tokens and a certificate are made on install, and kept across upgrades and an uninstall. Tools that only render the
# chart, such as Argo CD, cannot see what was made before, and need an existing Secret.
credentials:
  # It holds tls.crt, tls.key, user.access and worker.access. Autoscaling and a ServiceMonitor also read ca.crt and
  # viewer.token.
  existingSecret: ""

# For every pod. Set this to the empty string where the platform chooses user ids, as OpenShift does.
userId: 65532
podAnnotations: {}
podLabels: {}
# text or json
logFormat: text

coordinator:
  # The volume outlives an uninstall. It must be a block device or a local disk: SQLite does not work over NFS.
  # Kubernetes lets no upgrade change these two.
  storage: 50Gi
  storageClass: ""
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 4Gi }
  # For a cloud role, such as eks.amazonaws.com/role-arn. Workers do not get this account.
  serviceAccountAnnotations: {}
  # Such as TENFOLD_LEASE or TENFOLD_RETRIES.
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# What every pool has unless it says otherwise.
workers:
  replicas: 2
  # cpu or cuda
  device: cpu
  # GPUs for each pod, with cuda.
  gpus: 1
  # Tasks at once on each device. With 0, tasks share the cores and memory of the limits in `resources`, or else of the
  # requests, and a GPU's memory.
  jobs: 0
  # Whoever may submit can then run any program in these pods.
  allowCommands: false
  cacheGiB: 10
  # A whole reference, such as an image with Python for commands.
  image: ""
  # These fit a laptop's cluster. For real work, request whole cores and about 1.5Gi for each.
  resources:
    requests: { cpu: 500m, memory: 1536Mi }
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  # Needs KEDA. It follows the queued and running tasks that the pool could take.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    # The tasks that call for one more pod. 0 means `jobs`, or failing that 1 for a CPU and 8 for each GPU.
    tasksPerPod: 0
    cooldownSeconds: 120

# A Deployment for each. `cpu: null` removes the default one.
pools:
  cpu: {}
  # gpu:
  #   device: cuda
  #   runtimeClassName: nvidia
  #   resources: { requests: { cpu: 4, memory: 16Gi } }
  #   tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]

service:
  type: ClusterIP
  annotations: {}

# Blobs go to S3 once a url is set, and only the database stays on the volume. Choose before the first study.
s3:
  # s3://BUCKET/PREFIX
  url: ""
  region: ""
  endpoint: ""
  # It holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  existingSecret: ""

# Each host that is set gets an Ingress. The default annotations are those of ingress-nginx.
ingress:
  className: ""
  grpc:
    # Clients check the coordinator's own certificate, so the controller must pass TLS through. ingress-nginx
    # does so only if it was started with --enable-ssl-passthrough.
    host: ""
    annotations:
      nginx.ingress.kubernetes.io/ssl-passthrough: "true"
  dashboard:
    host: ""
    # The certificate for that host. Without one the controller shows its own.
    tlsSecret: ""
    annotations:
      nginx.ingress.kubernetes.io/backend-protocol: HTTPS

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Workers may then reach only the coordinator and DNS, and nothing may reach them. The coordinator admits its workers
# and the peers named here, such as the namespaces of KEDA, Prometheus and the Ingress controller. A port-forward
# always works.
networkPolicy:
  enabled: false
  coordinatorPeers: []
  # More egress rules, such as for commands that download a model.
  workerEgress: []
