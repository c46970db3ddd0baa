image:
  repository: shoal
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The head and each worker group take:
#   image            another image for this group
#   resources        the container's, from which the node takes its CPUs, GPUs and memory
#   nodeResources    what the node offers instead or besides, such as `CPU: 0`
#   nodeLabels       for `label_selector`
#   startParams      options of `shoal start`
#   env, envFrom, volumeMounts, sidecars, podLabels, podAnnotations
#   podSpec          any other fields of the pod: volumes, nodeSelector, tolerations, ...
head:
  serviceType: ClusterIP
  resources:
    limits:
      cpu: 1
      memory: 2Gi
  # Tasks and actors run on the workers, so they outlive the head pod.
  nodeResources:
    CPU: 0

# By name. A group also takes replicas, minReplicas, maxReplicas, numOfHosts, idleTimeoutSeconds
# and suspend. Set `default: null` to do without this one.
workerGroups:
  default:
    replicas: 2
    maxReplicas: 10
    resources:
      limits:
        cpu: 2
        memory: 4Gi

autoscaling:
  enabled: false
  idleTimeoutSeconds: 60

# These go to the ShoalCluster's fields of the same names.
suspend: false
upgradeStrategy: {}
authOptions: {}
encryption: {}
tls: {}
journal: {}
disruptionBudget: {}
networkPolicy: {}
gangScheduling: {}

# Labels of the ShoalCluster, such as kueue.x-k8s.io/queue-name.
labels: {}

metrics:
  # Needs the Prometheus operator's CRDs.
  podMonitor:
    enabled: false
    labels: {}
