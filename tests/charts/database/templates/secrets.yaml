apiVersion: v1
kind: Secret
metadata: {name: kept}
data:
  password: {{ include "password" . }}
{{- if .Values.cookie }}
---
apiVersion: v1
kind: Secret
metadata: {name: cookie}
stringData:
  password: {{ randAlphaNum 24 | quote }}
{{- end }}
{{- if .Values.hooks }}
{{- range .Release.IsInstall | ternary (list "pre-install" "pre-delete") (list "pre-delete") }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  annotations: {helm.sh/hook: {{ . }} }
{{- end }}
{{- end }}
