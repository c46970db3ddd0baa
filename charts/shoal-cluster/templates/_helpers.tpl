{{/* What the head and a worker group have in common. Takes a list: the root, and the group. */}}
{{- define "shoal-cluster.group" -}}
{{- $values := (first .).Values }}
{{- $group := last . }}
{{- $tag := $values.image.tag | default (first .).Chart.AppVersion }}
{{- $image := printf "%s:%v" $values.image.repository (ternary $tag (int64 $tag) (kindIs "string" $tag)) }}
{{- $container := pick $group "resources" "env" "envFrom" "volumeMounts" }}
{{- $container = merge $container (dict "name" "shoal" "image" ($group.image | default $image) "imagePullPolicy" $values.image.pullPolicy) }}
{{- $pod := deepCopy ($group.podSpec | default dict) }}
{{- $_ := set $pod "containers" (prepend ($group.sidecars | default list) $container) }}
{{- with $values.imagePullSecrets }}
{{- $pod = merge $pod (dict "imagePullSecrets" .) }}
{{- end }}
{{- $template := dict "spec" $pod }}
{{- if or $group.podLabels $group.podAnnotations }}
{{- $_ := set $template "metadata" (dict "labels" ($group.podLabels | default dict) "annotations" ($group.podAnnotations | default dict)) }}
{{- end }}
{{- $spec := pick $group "serviceType" "replicas" "minReplicas" "maxReplicas" "numOfHosts" "idleTimeoutSeconds" "suspend" }}
{{- range $from, $to := dict "nodeResources" "resources" "nodeLabels" "labels" "startParams" "rayStartParams" }}
{{- with get $group $from }}
{{- $_ := set $spec $to . }}
{{- end }}
{{- end }}
{{- set $spec "template" $template | toYaml }}
{{- end -}}
