{{- /* A template, because Helm never upgrades what is in crds/. An annotation stops its deletion. */}}
{{- if .Values.crd }}
{{ .Files.Get "generated/crd.yaml" }}
{{- range $level, $rules := (.Files.Get "generated/permissions.yaml" | fromYaml).users }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpujob.metadata" (dict "name" (print "gpujob-" $level)) | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
rules:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
