apiVersion: v1
kind: ConfigMap
metadata:
  name: welcome
data:
  text: {{ printf "Welcome to %s" .Values.cluster | quote }}
