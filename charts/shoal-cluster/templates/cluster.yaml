apiVersion: shoal.dev/v1
kind: ShoalCluster
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels := dict "app.kubernetes.io/name" "shoal-cluster" "app.kubernetes.io/instance" .Release.Name }}
    {{- merge $labels (.Values.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- if .Values.autoscaling.enabled }}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    {{- omit .Values.autoscaling "enabled" | toYaml | nindent 4 }}
  {{- end }}
  {{- range $key := list "suspend" "upgradeStrategy" "authOptions" "encryption" "tls" "journal" "disruptionBudget" "networkPolicy" "gangScheduling" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  headGroupSpec:
    {{- include "shoal-cluster.group" (list . .Values.head) | nindent 4 }}
  {{- with .Values.workerGroups }}
  workerGroupSpecs:
    {{- range $name, $group := . }}
    - groupName: {{ quote $name }}
      {{- include "shoal-cluster.group" (list $ $group) | nindent 6 }}
    {{- end }}
  {{- end }}
