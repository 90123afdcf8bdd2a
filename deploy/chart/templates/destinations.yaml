{{- with .Values.destinations }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpujob.metadata" (dict "name" "gpujob-destinations" "namespace" $.Release.Namespace) | nindent 2 }}
data:
  {{- range $name, $url := . }}
  {{ $name | quote }}: {{ $url | b64enc | quote }}
  {{- end }}
{{- end }}
