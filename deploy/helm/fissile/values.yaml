# Holds the daemon, the router and the fetcher. Every namespace with functions must be able to pull it.
image:
  repository: localhost/fissile/fissile
  tag: "" # The chart's version by default
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A filter such as `debug` or `info,fissile_executor=debug`
logLevel: info

# Without `create`, bring the Secrets fission-internal-auth (key `secret`) and fissile-feed (key `token`).
secrets:
  create: true

control:
  # More than one needs shared archives: S3, or a ReadWriteMany volume.
  replicas: 1
  # How long a leader that has vanished is waited for
  leaseSeconds: 10
  # A kubernetes.io/tls Secret, with ca.crt, for the name executor.<namespace>.svc. Unset, the feed's
  # certificate is derived from its token.
  feedTlsSecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

router:
  # Unset, it starts at one and `kubectl scale` outlasts upgrades.
  replicas: null
  # Unset, one for each CPU that the pod may use
  workers: null
  # A stopping router keeps accepting for the delay, while Services forget it, and then drains.
  shutdownDelaySeconds: 5
  shutdownTimeoutSeconds: 75
  accessLog: false
  otlpEndpoint: ""
  service:
    type: ClusterIP
    nodePort: 31314 # For the type NodePort
    annotations: {}
  # Addresses and CIDR ranges of the proxies in front, such as an ingress controller. Only their
  # X-Forwarded-For and similar headers are kept.
  trustedProxies: []
  # kubernetes.io/tls Secrets to serve on port 443, chosen by server name
  tlsSecrets: []
  auth:
    enabled: false
    # Has the keys username, password and jwtSigningKey. Unset, the chart makes the Secret `router`.
    existingSecret: ""
    path: /auth/login
    jwtExpiry: 2m
    jwtIssuer: fission
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    targetCpuPercent: 70
  resources:
    requests: {cpu: 100m, memory: 32Mi}
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

storage:
  # volume, s3, or ephemeral, which loses the archives with the pod
  type: volume
  volume:
    existingClaim: ""
    accessMode: ReadWriteOnce # Of the existing claim too
    storageClassName: null
    size: 8Gi
  s3:
    url: "" # s3://BUCKET[/PREFIX]
    region: ""
    endpoint: ""
    # Has the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    existingSecret: ""

# PostgreSQL, for asynchronous calls, topics and state. Without it they are kept on the daemon's volume, and
# are refused if the archives are in S3 or on a ReadWriteMany volume.
database:
  url: "" # postgres://USER:PASSWORD@HOST/DATABASE
  # In place of `url`, a Secret that has it under the key `key`
  existingSecret: ""
  key: url
  # A Secret to mount at /etc/fissile/database, for ?sslrootcert=/etc/fissile/database/ca.crt in the URL
  caSecret: ""

tenancy:
  # Which namespaces are served. cluster: all but Kubernetes' own. dynamic: those with a FissionTenant.
  # static: those listed below, and the daemon gets rights in no other.
  mode: cluster
# The namespaces of the mode `static`. They must exist.
defaultNamespace: default
additionalFissionNamespaces: []

# Where the pods of the namespace `default` run, if not in it. They must exist.
functionNamespace: ""
builderNamespace: ""

# The addresses and CIDR ranges that packages' URLs, triggers' brokers and access policies' URLs may have.
# The narrowest range decides. With neither list, all but link-local addresses are allowed.
egress:
  allow: []
  deny: []

functions:
  # For runtimes and container functions that name none
  imagePullPolicy: IfNotPresent
  fetcherResources:
    requests: {cpu: 1m, memory: 8Mi}

# What every poolmgr and newdeploy pod starts from. An environment's own settings override it.
runtimePodSpec:
  enabled: false
  podSpec:
    securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}

# The same for builder pods
builderPodSpec:
  enabled: false
  podSpec:
    securityContext: {runAsNonRoot: true, runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}

ingress:
  # For the Ingresses that routes ask for. Unset, the cluster's default.
  className: ""

serviceAccount:
  annotations: {}

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # Peers that may reach function pods, besides routers and daemons. Without a namespaceSelector, a peer
  # is in the function's own namespace.
  functionPeers: []
  # More peers that may reach the internal listener, the archives and the feed
  trustedPeers: []
