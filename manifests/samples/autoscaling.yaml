# Two groups that grow from zero when work waits, and shrink after a minute of idling.
apiVersion: shoal.dev/v1
kind: ShoalCluster
metadata:
  name: autoscaling
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 60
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
    - groupName: cpu
      maxReplicas: 10
      template:
        spec:
          containers:
            - name: shoal
              image: shoal:0.1.0
              resources:
                limits: {cpu: 2, memory: 2Gi}
    - groupName: gpu
      maxReplicas: 2
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: shoal
              image: shoal:0.1.0
              resources:
                limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 1}
