{{- /* Left out, it follows whether the release has cluster-wide roles anyway. */}}
{{- $enabled := .Values.rbac.queues }}
{{- if not (kindIs "bool" $enabled) }}
{{- $enabled = or (empty .Values.watchNamespaces) .Values.rbac.aggregateRoles }}
{{- end }}
{{- if $enabled }}
{{- range $namespace := prepend (.Values.watchNamespaces | default list) "" }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "shoal-operator.globalName" $ }}.queues
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "shoal-operator.labels" $ | nindent 4 }}
rules:
  {{- if not $namespace }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloadpriorityclasses]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  {{- end }}
  {{- if or $namespace (empty $.Values.watchNamespaces) }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, scheduling.run.ai]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "shoal-operator.globalName" $ }}.queues
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "shoal-operator.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "shoal-operator.globalName" $ }}.queues
subjects:
  - kind: ServiceAccount
    name: {{ include "shoal-operator.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
