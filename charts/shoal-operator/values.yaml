image:
  repository: shoal
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica acts, under a Lease, and the others stand by.
replicas: 2
# How long a standby waits for a silent leader. Raise it if webhooks make a write take over 10 s.
leaseSeconds: 15

# The namespaces to serve, each through a Role. Empty means all, through a ClusterRole.
watchNamespaces: []

crds:
  # Installs and upgrades the CRDs. They stay after an uninstall, and so do running clusters.
  install: true

rbac:
  # Lets those with the built-in admin, edit and view roles do the same with Shoal's resources.
  aggregateRoles: true
  # Lets the operator use Kueue and gang schedulers, which takes a ClusterRole. If left out it is
  # true, unless watchNamespaces is set and aggregateRoles is false.
  # queues: true

# The user id of node pods whose template names none. 0 leaves it to the platform, as on OpenShift.
podUser: 1000
# Within this time every pod sees a changed Secret. Each step of a token's rotation waits so long.
secretDelaySeconds: 180
logLevel: info

metrics:
  # Needs the Prometheus operator's CRDs.
  podMonitor:
    enabled: false
    labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
