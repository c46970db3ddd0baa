# One worker with a GPU. The node takes its GPUs from the container's limit.
apiVersion: shoal.dev/v1
kind: ShoalCluster
metadata:
  name: gpu
spec:
  headGroupSpec:
    resources:
      CPU: 0
    template:
      spec:
        containers:
          - name: shoal
            image: shoal:0.1.0
            resources:
              limits: {cpu: 1, memory: 1Gi}
              requests: {cpu: 250m}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: shoal
              image: shoal:0.1.0 # build it on a BASE with CUDA and your libraries
              resources:
                limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 1}
