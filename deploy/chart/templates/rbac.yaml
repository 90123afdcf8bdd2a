{{- if not (or .Values.clusterRole .Values.watchNamespace) }}
{{- fail "a controller with no cluster role needs a namespace to watch" }}
{{- end }}
{{- $home := .Release.Namespace }}
{{- $name := print "gpujob-controller-" $home }}
{{- $permissions := .Files.Get "generated/permissions.yaml" | fromYaml }}

{{- $features := list "always" }}
{{- range .Values.kinds }}
{{- $features = append $features (print "kind=" .) }}
{{- end }}
{{- $namespaced := list }}
{{- $clusterWide := list }}
{{- range append $features (print "gang=" .Values.gang) }}
{{- $namespaced = concat $namespaced (get $permissions.namespaced . | default list) }}
{{- $clusterWide = concat $clusterWide (get $permissions.clusterScoped . | default list) }}
{{- end }}
{{- $namespaced = concat $namespaced (.Values.extraRules | default list) -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpujob.metadata" (dict "name" "gpujob-controller" "namespace" $home) | nindent 2 }}
{{- include "gpujob.grant" (dict "name" "gpujob-controller-election" "namespace" $home "rules" $permissions.election "to" $home) }}
{{- if .Values.watchNamespace }}
{{- include "gpujob.grant" (dict "name" $name "namespace" .Values.watchNamespace "rules" $namespaced "to" $home) }}
{{- else }}
{{- $clusterWide = concat $clusterWide $namespaced }}
{{- end }}
{{- if .Values.clusterRole }}
{{- include "gpujob.grant" (dict "name" $name "rules" $clusterWide "to" $home) }}
{{- end }}
