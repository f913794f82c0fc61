# The chart's values in the test cluster.
image:
  tag: test
control:
  replicas: 2
router:
  shutdownDelaySeconds: 3
  service:
    type: NodePort
storage:
  volume:
    accessMode: ReadWriteMany
    storageClassName: ""
