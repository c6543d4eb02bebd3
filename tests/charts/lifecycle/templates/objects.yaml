apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  role: plain
  step: {{ .Values.step | quote }}
  release: {{ toJson .Release | quote }}
  version: {{ toJson .Capabilities.KubeVersion.Version }}
  {{- range list "policy/v1" "policy/v1beta1" "apps/v1/Deployment" }}
  {{ replace "/" "_" . }}: {{ $.Capabilities.APIVersions.Has . | quote }}
  {{- end }}
  namespace: {{ (lookup "v1" "Namespace" "" "default").metadata.name }}
  services: "{{ range (lookup "v1" "Service" "default" "").items }}{{ .kind }}/{{ .metadata.name }}{{ end }}"
  {{- /* At an install, Helm races with the cluster's discovery of the chart's own CRD. */}}
  {{- if .Release.IsUpgrade }}
  own: {{ .Capabilities.APIVersions.Has "lifecycle.example.com/v1/Credential" | quote }}
  credential: {{ lookup "lifecycle.example.com/v1" "Credential" "default" "none" | empty | quote }}
  {{- end }}
{{- if .Release.IsInstall }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: seed}
{{- include "job" "seed" }}
{{- end }}
