{{- $service := .Values.service }}
{{- if and $service.nodePort (eq $service.type "ClusterIP") }}
{{- fail "service.nodePort needs a service.type of NodePort or LoadBalancer" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: pennant-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pennant-hub.labels" . | nindent 4 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    app.kubernetes.io/name: pennant-hub
  ports:
    - name: grpc
      port: {{ $service.port }}
      targetPort: grpc
      {{- with $service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
---
# The API server proxies `pennant debug` to this. It is never exposed, whatever service.type says.
apiVersion: v1
kind: Service
metadata:
  name: pennant-tunnel
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pennant-hub.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: pennant-hub
  ports:
    - {port: 8080, targetPort: admin}
