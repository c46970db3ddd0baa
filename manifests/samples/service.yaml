# Serves greetings at http://greeter-serve-svc:8000/?name=NAME, on as many pods as the load needs.
# The image must be built with `--build-arg EXTRAS=serve`.
apiVersion: shoal.dev/v1
kind: ShoalService
metadata:
  name: greeter
spec:
  serveConfigV2: |
    applications:
      - name: greeter
        import_path: greeter:app
        deployments:
          - name: Greeter
            user_config: {word: Hello}
            autoscaling_config: {min_replicas: 2, max_replicas: 8}
            ray_actor_options: {num_cpus: 1}
  rayClusterConfig:
    enableInTreeAutoscaling: true
    headGroupSpec:
      resources: {CPU: 0}
      template: &pod
        spec:
          containers:
            - name: shoal
              image: shoal:0.1.0
              workingDir: /code
              resources:
                limits: {cpu: 1, memory: 2Gi}
                requests: {cpu: 500m}
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - name: code
              configMap: {name: greeter}
    workerGroupSpecs:
      - groupName: replicas
        minReplicas: 2
        maxReplicas: 8
        template: *pod
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeter
data:
  greeter.py: |
    from ray import serve


    @serve.deployment
    class Greeter:
        def reconfigure(self, config):
            self.word = config["word"]

        def __call__(self, request):
            return f"{self.word}, {request.query_params.get('name', 'world')}!\n"


    app = Greeter.bind()
