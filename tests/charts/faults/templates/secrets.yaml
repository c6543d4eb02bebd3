{{- /* This password is looked up, so it never changes. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace "db-password" }}
apiVersion: v1
kind: Secret
metadata: {name: db-password}
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $old }}
---
# This one is only generated, so each upgrade makes another.
apiVersion: v1
kind: Secret
metadata:
  name: db-cookie
  labels: {revision: "{{ .Values.revision }}"}
data:
  password: {{ randAlphaNum 24 | b64enc }}
