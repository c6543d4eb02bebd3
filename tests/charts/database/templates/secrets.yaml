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
