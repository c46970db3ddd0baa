{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "shoal-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "shoal-operator.labels" . | fromYaml) .Values.metrics.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "shoal-operator.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
