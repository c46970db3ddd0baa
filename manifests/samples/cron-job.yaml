# Runs a job at 03:30 in Paris on weekdays, each on a cluster of its own.
apiVersion: shoal.dev/v1
kind: ShoalCronJob
metadata:
  name: nightly
spec:
  schedule: 30 3 * * mon-fri
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      entrypoint: python -c "import shoal; shoal.init(); print(shoal.cluster_resources())"
      activeDeadlineSeconds: 1800
      # The cluster of a failed run is kept for six hours, to be looked into.
      deletionStrategy:
        deletionRules:
          - policy: DeleteCluster
            condition: {jobStatus: SUCCEEDED}
          - policy: DeleteCluster
            condition: {jobDeploymentStatus: Failed, ttlSeconds: 21600}
      rayClusterSpec:
        headGroupSpec:
          template:
            spec:
              containers:
                - name: shoal
                  image: shoal:0.1.0
                  resources:
                    limits: {cpu: 2, memory: 2Gi}
                    requests: {cpu: 500m}
