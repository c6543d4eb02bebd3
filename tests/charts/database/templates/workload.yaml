apiVersion: apps/v1
kind: {{ .Values.claims | ternary "StatefulSet" "Deployment" }}
metadata: {name: db}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
      annotations:
        checksum/secret: {{ include "password" . | sha256sum | quote }}
    spec:
      containers:
        - name: db
          image: db:1
          resources:
            limits: {memory: {{ .Values.memory }} }
  {{- if .Values.claims }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
  {{- end }}
