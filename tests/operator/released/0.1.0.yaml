# A cluster at rest, as the operator of this release left it. Never regenerate it.
spec:
  headGroupSpec:
    template:
      spec:
        containers:
        - name: node
          image: shoal:1
          resources:
            limits: {cpu: '2', memory: 1Gi}
    resources: {CPU: 0}
  workerGroupSpecs:
  - groupName: work
    template:
      spec:
        containers:
        - name: node
          image: shoal:1
          resources:
            limits: {cpu: '2', memory: 1Gi}
    replicas: 2
status:
  observedGeneration: 1
  conditions:
  - {type: Ready, status: 'True', reason: Ready, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  - {type: HeadReady, status: 'True', reason: Ready, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  - {type: UpToDate, status: 'True', reason: UpToDate, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  - {type: Degraded, status: 'False', reason: NoProblem, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  - {type: InUse, status: 'False', reason: NotInUse, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  - {type: Suspended, status: 'False', reason: NotRequested, observedGeneration: 1, lastTransitionTime: '2027-01-15T08:00:00Z'}
  desiredWorkerReplicas: 2
  readyWorkerReplicas: 2
  workerGroups:
  - {groupName: work, desiredReplicas: 2, readyReplicas: 2, updatedReplicas: 2, observedReplicas: 2, lastSerial: 2}
  resources: {GPU: '0', CPU: '4', memory: '3221225472'}
  endpoints: {client: 'shoal://demo-head-svc.ns.svc:10001', dashboard: 'http://demo-head-svc.ns.svc:8265',
    head: 'demo-head-svc.ns.svc:6379', metrics: 'http://demo-head-svc.ns.svc:8080/metrics'}
  headPodName: demo-head
  serviceName: demo-head-svc
  tokenSecretName: demo-token
pods:
  demo-head:
    spec:
      containers:
      - name: node
        image: shoal:1
        resources:
          limits: {cpu: '2', memory: 1Gi}
        terminationMessagePolicy: FallbackToLogsOnError
        env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: SHOAL_TOKEN
          valueFrom:
            secretKeyRef: {name: demo-token, key: token}
        - {name: SHOAL_ADDRESS, value: '$(POD_IP):6379'}
        - {name: SHOAL_START_COMMAND, value: shoal start --block --head --node-ip-address=$(POD_IP) --node-name=$(POD_NAME)
            --journal-dir=/var/lib/shoal/journal --port=6379 --client-port=10001 --dashboard-port=8265
            --metrics-export-port=8080 --num-cpus=0 --num-gpus=0 --memory=1073741824 --drain-timeout=115}
        command: [shoal, start, --block, --head, --node-ip-address=$(POD_IP), --node-name=$(POD_NAME),
          --journal-dir=/var/lib/shoal/journal, --port=6379, --client-port=10001, --dashboard-port=8265,
          --metrics-export-port=8080, --num-cpus=0, --num-gpus=0, --memory=1073741824, --drain-timeout=115]
        ports:
        - {name: head, containerPort: 6379}
        - {name: client, containerPort: 10001}
        - {name: dashboard, containerPort: 8265}
        - {name: metrics, containerPort: 8080}
        startupProbe:
          tcpSocket: {port: 10001}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 1800
        readinessProbe:
          httpGet: {path: /readyz, port: 8080}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 12
        volumeMounts:
        - {name: shoal-journal, mountPath: /var/lib/shoal}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      automountServiceAccountToken: false
      volumes:
      - name: shoal-journal
        persistentVolumeClaim: {claimName: demo-journal}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
    apiVersion: v1
    kind: Pod
    metadata:
      name: demo-head
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo, shoal.dev/node-type: head,
        shoal.dev/revision: 0d92c50e70}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/container: node}
      uid: pod-0
      creationTimestamp: '2027-01-15T08:00:00Z'
    status:
      conditions:
      - {type: Ready, status: 'True'}
  demo-work-worker-c1dbe7:
    spec:
      containers:
      - name: node
        image: shoal:1
        resources:
          limits: {cpu: '2', memory: 1Gi}
        terminationMessagePolicy: FallbackToLogsOnError
        env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: SHOAL_TOKEN
          valueFrom:
            secretKeyRef: {name: demo-token, key: token}
        - {name: SHOAL_ADDRESS, value: 'demo-head-svc.ns.svc:6379'}
        - {name: SHOAL_START_COMMAND, value: 'shoal start --block --address=demo-head-svc.ns.svc:6379
            --node-ip-address=$(POD_IP) --node-name=$(POD_NAME) --metrics-export-port=8080 --num-cpus=2
            --num-gpus=0 --memory=1073741824 --drain-timeout=115'}
        command: [shoal, start, --block, '--address=demo-head-svc.ns.svc:6379', --node-ip-address=$(POD_IP),
          --node-name=$(POD_NAME), --metrics-export-port=8080, --num-cpus=2, --num-gpus=0, --memory=1073741824,
          --drain-timeout=115]
        ports:
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 1800
        readinessProbe:
          httpGet: {path: /readyz, port: 8080}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 12
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        runAsUser: 1000
    apiVersion: v1
    kind: Pod
    metadata:
      name: demo-work-worker-c1dbe7
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo, shoal.dev/node-type: worker,
        shoal.dev/group: work, shoal.dev/revision: c64f8b6f61, shoal.dev/replica: '1', shoal.dev/host: '0'}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/hosts: '1', shoal.dev/container: node}
      uid: pod-1
      creationTimestamp: '2027-01-15T08:00:00Z'
    status:
      conditions:
      - {type: Ready, status: 'True'}
  demo-work-worker-0fe0a1:
    spec:
      containers:
      - name: node
        image: shoal:1
        resources:
          limits: {cpu: '2', memory: 1Gi}
        terminationMessagePolicy: FallbackToLogsOnError
        env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: SHOAL_TOKEN
          valueFrom:
            secretKeyRef: {name: demo-token, key: token}
        - {name: SHOAL_ADDRESS, value: 'demo-head-svc.ns.svc:6379'}
        - {name: SHOAL_START_COMMAND, value: 'shoal start --block --address=demo-head-svc.ns.svc:6379
            --node-ip-address=$(POD_IP) --node-name=$(POD_NAME) --metrics-export-port=8080 --num-cpus=2
            --num-gpus=0 --memory=1073741824 --drain-timeout=115'}
        command: [shoal, start, --block, '--address=demo-head-svc.ns.svc:6379', --node-ip-address=$(POD_IP),
          --node-name=$(POD_NAME), --metrics-export-port=8080, --num-cpus=2, --num-gpus=0, --memory=1073741824,
          --drain-timeout=115]
        ports:
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 1800
        readinessProbe:
          httpGet: {path: /readyz, port: 8080}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 12
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        runAsUser: 1000
    apiVersion: v1
    kind: Pod
    metadata:
      name: demo-work-worker-0fe0a1
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo, shoal.dev/node-type: worker,
        shoal.dev/group: work, shoal.dev/revision: c64f8b6f61, shoal.dev/replica: '2', shoal.dev/host: '0'}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/hosts: '1', shoal.dev/container: node}
      uid: pod-2
      creationTimestamp: '2027-01-15T08:00:00Z'
    status:
      conditions:
      - {type: Ready, status: 'True'}
dependents:
  Service/demo-head-svc:
    apiVersion: v1
    kind: Service
    metadata:
      name: demo-head-svc
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/digest: e320108631}
    spec:
      type: ClusterIP
      publishNotReadyAddresses: true
      ports:
      - {name: head, port: 6379, targetPort: 6379}
      - {name: client, port: 10001, targetPort: 10001}
      - {name: dashboard, port: 8265, targetPort: 8265}
      - {name: metrics, port: 8080, targetPort: 8080}
      selector: {shoal.dev/cluster: demo, shoal.dev/node-type: head}
  PersistentVolumeClaim/demo-journal:
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: demo-journal
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/digest: 996350fc3f}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
  PodDisruptionBudget/demo-head:
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata:
      name: demo-head
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/digest: 83bb7e9238}
    spec:
      selector:
        matchLabels: {shoal.dev/cluster: demo, shoal.dev/node-type: head}
      minAvailable: 0
      unhealthyPodEvictionPolicy: AlwaysAllow
  PodDisruptionBudget/demo-work-22377d:
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata:
      name: demo-work-22377d
      namespace: ns
      labels: {app.kubernetes.io/managed-by: shoal-operator, shoal.dev/cluster: demo}
      ownerReferences:
      - {apiVersion: shoal.dev/v1, kind: ShoalCluster, name: demo, uid: uid-1, controller: true, blockOwnerDeletion: true}
      annotations: {shoal.dev/digest: '8306133496'}
    spec:
      selector:
        matchLabels: {shoal.dev/cluster: demo, shoal.dev/node-type: worker, shoal.dev/group: work}
      minAvailable: 1
      unhealthyPodEvictionPolicy: AlwaysAllow
