apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "shoal-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shoal-operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas | default 2 | int64 }}
  # The first release's operator holds no Lease, so it must be gone before this one starts.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "shoal-operator.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "shoal-operator.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "shoal-operator.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "shoal-operator.labels" . | nindent 14 }}
      containers:
        - name: operator
          {{- $tag := .Values.image.tag | default .Chart.AppVersion }}
          image: "{{ .Values.image.repository }}:{{ ternary $tag (int64 $tag) (kindIs "string" $tag) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - shoal-operator
            - --operator-namespace={{ .Release.Namespace }}
            - --lease={{ include "shoal-operator.name" . }}
            - --lease-seconds={{ .Values.leaseSeconds | default 15 | int64 }}
            - --pod-user={{ int64 .Values.podUser }}
            - --secret-delay={{ .Values.secretDelaySeconds | default 180 | int64 }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
