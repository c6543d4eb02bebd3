{{- /* Checked here, since the schema's message would print a password. */}}
{{- if not (regexMatch "^(http://\\S+)?$" (.Values.httpsProxy | default "")) }}
{{- fail "httpsProxy must be http://[USER:PASSWORD@]HOST:PORT" }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- with .Values.hub.token }}
{{- /* A new token starts a new pod. Its id is no secret. */}}
{{- $_ := set $annotations "pennant.dev/token-id" (splitList "." (trim .) | rest | first) }}
{{- end }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if .Values.hostNetwork }}
{{- $tolerations = concat (.Files.Get "files/no-cni.yaml" | fromYaml).tolerations $tolerations }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "pennant-agent.name" $ }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pennant-agent.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ include "pennant-agent.name" $ }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # The old pod goes first, since it holds the node's port.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "pennant-agent.labels" . | nindent 8 }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "pennant-agent.name" $ }}
      {{- include "pennant-agent.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      dnsPolicy: {{ .Values.dnsPolicy | default (.Values.hostNetwork | default false | ternary "Default" "ClusterFirst") }}
      {{- with $tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          {{- include "pennant-agent.container" . | nindent 10 }}
          command: [pennant-agent]
          env:
            - {name: PENNANT_NAMESPACE, value: {{ .Release.Namespace | quote }}}
            - {name: PENNANT_HUB, value: {{ toJson .Values.hub.url }}}
            - {name: PENNANT_TOKEN_FILE, value: /var/run/pennant/token}
            {{- if ne .Values.instance "default" }}
            - {name: PENNANT_INSTANCE, value: {{ quote .Values.instance }}}
            {{- end }}
            {{- with .Values.clusterName }}
            - {name: PENNANT_CLUSTER_NAME, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.allowLogs }}
            - {name: PENNANT_ALLOW_LOGS, value: "true"}
            {{- end }}
            {{- if ne (.Values.access | default "none") "none" }}
            - {name: PENNANT_ACCESS, value: {{ quote .Values.access }}}
            {{- end }}
            {{- if ne (int .Values.adminPort) 8081 }}
            - {name: PENNANT_ADMIN_LISTEN, value: "0.0.0.0:{{ .Values.adminPort }}"}
            {{- end }}
            {{- with .Values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $.Values.apiServer.port }}}
            {{- end }}
            {{- with include "pennant-agent.env" . }}{{ trim . | nindent 12 }}{{ end }}
          ports:
            - {name: admin, containerPort: {{ .Values.adminPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- with .Values.resources }}
          resources: {{ toJson . }}
          {{- end }}
          volumeMounts:
            - {name: token, mountPath: /var/run/pennant, readOnly: true}
      volumes:
        # Optional, since an agent that has enrolled needs no token.
        - name: token
          secret:
            secretName: {{ .Values.hub.existingSecret | default (printf "%s-token" (include "pennant-agent.name" $)) | quote }}
            optional: true
