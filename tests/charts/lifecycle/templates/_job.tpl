{{- define "job" }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: job, image: {{ . }} }]
{{- end }}
