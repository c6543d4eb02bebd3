{{- range list "pre-install" "pre-upgrade" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: b-migrate
  annotations: {helm.sh/hook: {{ . }} }
{{- include "job" . }}
{{- end }}
---
apiVersion: lifecycle.example.com/v1
kind: Credential
metadata:
  name: a-credentials
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: b-migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {role: hook}
{{- range list 1 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: twice
  annotations: {helm.sh/hook: "post-install,post-upgrade", helm.sh/hook-weight: "{{ . }}"}
{{- include "job" (printf "turn-%d" .) }}
{{- end }}
{{- if .Release.IsUpgrade }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: schema-{{ .Release.Revision }}
  annotations: {helm.sh/hook: post-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
{{- include "job" "schema" }}
{{- end }}
