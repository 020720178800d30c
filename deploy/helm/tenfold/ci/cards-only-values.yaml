# No CPU pool, an existing Secret, and user ids that the platform chooses.
credentials: { existingSecret: mine }
userId: ""
pools:
  cpu: null
  gpu:
    device: cuda
    autoscaling: { enabled: true, tasksPerPod: 5 }
