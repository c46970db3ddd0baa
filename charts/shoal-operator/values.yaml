image:
  repository: shoal
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces to serve, each through a Role. Empty means all, through a ClusterRole.
watchNamespaces: []

crds:
  # Installs and upgrades the CRDs. They stay after an uninstall, and so do running clusters.
  install: true

rbac:
  # Lets those with the built-in admin, edit and view roles do the same with Shoal's resources.
  aggregateRoles: true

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
