apiVersion: v1
kind: ConfigMap
metadata:
  name: db-settings
  labels: {revision: "{{ .Values.revision }}"}
data: {level: info}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "db-r{{ .Values.revision }}"}
data: {"{{ .Values.key }}": ""}
