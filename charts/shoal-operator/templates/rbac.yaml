apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "shoal-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shoal-operator.labels" . | nindent 4 }}
{{- $kind := ternary "ClusterRole" "Role" (empty .Values.watchNamespaces) }}
{{- range .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "shoal-operator.globalName" $ }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "shoal-operator.labels" $ | nindent 4 }}
rules:
  {{- include "shoal-operator.rules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "shoal-operator.globalName" $ }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "shoal-operator.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "shoal-operator.globalName" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "shoal-operator.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- if .Values.rbac.aggregateRoles }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "shoal-operator.globalName" $ }}.{{ $role }}
  labels:
    {{- include "shoal-operator.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [shoal.dev]
    resources: [{{ include "shoal-operator.plurals" $ | replace " " ", " }}]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
