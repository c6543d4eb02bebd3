{{- if .Release.IsInstall }}
apiVersion: v1
kind: Secret
metadata:
  name: once
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-2"}
stringData:
  password: {{ randAlphaNum 24 | quote }}
{{- end }}
