# A head and two workers.
apiVersion: shoal.dev/v1
kind: ShoalCluster
metadata:
  name: small
spec:
  headGroupSpec:
    resources:
      CPU: 0 # tasks and actors run on the workers, so they outlive the head pod
    template:
      spec:
        containers:
          - name: shoal
            image: shoal:0.1.0
            resources:
              limits: {cpu: 1, memory: 1Gi}
              requests: {cpu: 250m}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      template:
        spec:
          containers:
            - name: shoal
              image: shoal:0.1.0
              resources:
                limits: {cpu: 2, memory: 2Gi}
                requests: {cpu: 500m}
