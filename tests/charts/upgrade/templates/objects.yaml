{{- /* The first password lasts across revisions. The second changes whenever the chart is rendered. */}}
{{- $name := printf "%s-password" .Release.Name }}
{{- $old := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }} }
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $old }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-cookie }
stringData:
  password: {{ randAlphaNum 24 | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data:
  size: {{ .Values.size | quote }}
  isUpgrade: {{ .Release.IsUpgrade | quote }}
