{{- if gt (.Values.replicas | default 2 | int64) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shoal-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shoal-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "shoal-operator.labels" . | nindent 6 }}
{{- end }}
