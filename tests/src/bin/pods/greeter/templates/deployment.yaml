{{- if not (lookup "v1" "Namespace" "" "default") }}{{ fail "lookup finds nothing" }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      # With no runAsUser, this holds only if the image names a user.
      securityContext: {runAsNonRoot: true}
      containers:
        - name: greeter
          image: {{ .Values.image | default "busybox:static" }}
          command: [sh, -c, 'trap exit TERM; httpd -p 8080 -h /data; echo "greeter says $TEXT"; sleep 86400 & wait']
          env:
            - {name: TEXT, value: {{ quote .Values.text }}}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
