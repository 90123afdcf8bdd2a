{{- define "gpujob.metadata" -}}
name: {{ .name | quote }}
{{- with .namespace }}
namespace: {{ . | quote }}
{{- end }}
labels:
  app.kubernetes.io/name: gpujob
{{- end }}

{{- define "gpujob.podLabels" -}}
app.kubernetes.io/name: gpujob
app.kubernetes.io/component: controller
{{- end }}

{{/* The entries of a dict that are not empty. */}}
{{- define "gpujob.filled" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* A role with .rules in .namespace, or cluster-wide, bound to the account in the namespace .to. */}}
{{- define "gpujob.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "gpujob.metadata" . | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "gpujob.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: gpujob-controller
    namespace: {{ .to | quote }}
{{- end }}
