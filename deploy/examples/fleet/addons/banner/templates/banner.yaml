apiVersion: v1
kind: ConfigMap
metadata:
  name: banner
data:
  text: {{ printf "Welcome to %s" .Values.cluster | quote }}
