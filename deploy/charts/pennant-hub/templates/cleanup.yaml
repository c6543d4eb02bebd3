{{- /*
With the hub gone, nothing would lift its finalizers, and deleting a work, an Addon, a cluster's
namespace or a CRD would hang. This Job lifts them. It deletes nothing.
*/}}
{{- define "pennant-hub.cleanup" -}}
name: pennant-hub-cleanup
labels:
  app.kubernetes.io/name: pennant-hub-cleanup
  app.kubernetes.io/part-of: pennant
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pennant-hub.cleanup" 0 | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "pennant-hub.cleanup" 0 | nindent 2 }}
rules:
  - apiGroups: [pennant.dev]
    resources: [manifestworks, addons]
    verbs: [list, patch]
  - apiGroups: [pennant.dev]
    resources: [teams]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "pennant-hub.cleanup" 0 | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "pennant-hub.cleanup" 1 | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: pennant-hub-cleanup
subjects:
  - kind: ServiceAccount
    name: pennant-hub-cleanup
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "pennant-hub.cleanup" 2 | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pennant-hub-cleanup
    spec:
      serviceAccountName: pennant-hub-cleanup
      restartPolicy: Never
      {{- include "pennant-hub.pod" . | nindent 6 }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      containers:
        - name: cleanup
          {{- include "pennant-hub.container" . | nindent 10 }}
          command: [pennant, uninstall, hub, --finalizers-only, --hub-namespace, {{ .Release.Namespace | quote }}]
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 512Mi}
