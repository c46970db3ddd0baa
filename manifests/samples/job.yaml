# Counts primes on a cluster of its own, which is deleted five minutes after the end.
apiVersion: shoal.dev/v1
kind: ShoalJob
metadata:
  name: primes
spec:
  entrypoint: python /code/primes.py
  runtimeEnvYAML: |
    env_vars:
      LIMIT: "100000"
  backoffLimit: 1
  activeDeadlineSeconds: 1800
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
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
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - name: code
              configMap: {name: primes}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: primes
data:
  primes.py: |
    import math
    import os

    import shoal


    @shoal.remote
    def count(numbers):
        return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


    shoal.init()
    limit = int(os.environ["LIMIT"])
    parts = [count.remote(range(2 + i, limit, 15)) for i in range(15)]
    print(sum(shoal.get(parts)), "primes below", limit)
