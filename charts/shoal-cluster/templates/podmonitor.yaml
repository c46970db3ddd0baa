{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.metrics.podMonitor.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      shoal.dev/cluster: {{ .Release.Name | quote }}
  podTargetLabels: [shoal.dev/cluster, shoal.dev/group]
  podMetricsEndpoints:
    - port: metrics
{{- end }}
