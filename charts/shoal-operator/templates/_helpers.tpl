{{- define "shoal-operator.name" -}}
{{- ternary .Release.Name (printf "%s-shoal-operator" .Release.Name) (contains "shoal-operator" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases may have one name. */}}
{{- define "shoal-operator.globalName" -}}
{{ include "shoal-operator.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{/* A cluster's NetworkPolicy admits the operator by the first of these. */}}
{{- define "shoal-operator.labels" -}}
app.kubernetes.io/name: shoal-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "shoal-operator.rules" -}}
- apiGroups: [shoal.dev]
  resources: [shoalclusters]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [shoal.dev]
  resources: [shoaljobs]
  verbs: [get, list, watch]
- apiGroups: [shoal.dev]
  resources: [shoalclusters/status, shoaljobs/status, shoalclusters/finalizers, shoaljobs/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
- apiGroups: [""]
  resources: [services, persistentvolumeclaims]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
{{- end -}}
