apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpujob.metadata" (dict "name" "gpujob-controller" "namespace" .Release.Namespace) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "gpujob.podLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpujob.podLabels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: gpujob-controller
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gpujob.podLabels" . | nindent 14 }}
      {{- include "gpujob.filled" (pick .Values "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets") | indent 6 }}
      {{- include "gpujob.filled" (dict "securityContext" .Values.podSecurityContext) | indent 6 }}
      volumes:
        - {name: gpujob-destinations, secret: {secretName: gpujob-destinations, optional: true}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: controller
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - controller
            - --kinds={{ join "," .Values.kinds }}
            - --gang={{ .Values.gang }}
            {{- range .Values.gpuResources }}
            - {{ print "--gpu-resource=" . | quote }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            - --destinations=/etc/gpujob-destinations
            - --leader-elect
            - --lease-namespace={{ .Release.Namespace }}
            - --keep-trying
            - --listen=:8080
            - --log-format=json
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- include "gpujob.filled" (pick .Values "command" "env" "resources") | indent 10 }}
          volumeMounts:
            - {name: gpujob-destinations, mountPath: /etc/gpujob-destinations}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
