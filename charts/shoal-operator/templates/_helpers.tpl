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

{{/* Shoal's resources, with spaces between them: each CRD's file is named for its plural. */}}
{{- define "shoal-operator.plurals" -}}
{{- $plurals := list }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $plurals = append $plurals (base $path | trimSuffix ".yaml") }}
{{- end }}
{{- join " " $plurals }}
{{- end -}}

{{- define "shoal-operator.rules" -}}
{{- range include "shoal-operator.plurals" . | splitList " " -}}
- apiGroups: [shoal.dev]
  resources: [{{ . }}]
  verbs: [get, list, watch]
- apiGroups: [shoal.dev]
  resources: [{{ . }}/status, {{ . }}/finalizers]
  verbs: [update]
{{ end -}}
- apiGroups: [shoal.dev]
  resources: [shoalclusters]
  verbs: [create, patch, delete]
- apiGroups: [shoal.dev]
  resources: [shoaljobs]
  verbs: [create, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, create, patch, delete]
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
