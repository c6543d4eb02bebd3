apiVersion: v1
kind: ConfigMap
metadata:
  name: db-install
  annotations: {helm.sh/hook: pre-install}
data: {done: "true"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: db-migrate
  labels: {revision: "{{ .Values.revision }}"}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: "migrate:{{ .Values.revision }}"}]
