apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "shoal-operator.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shoal-operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "shoal-operator.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "shoal-operator.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "shoal-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "shoal-operator.name" . }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "shoal-operator.name" . }}
    namespace: {{ .Release.Namespace | quote }}
