apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  text: {{ .Values.text | quote }}
  kubernetes: {{ .Capabilities.KubeVersion.Version | quote }}
