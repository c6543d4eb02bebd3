{{/* The password that the cluster has, or a new one. Every template gets the same. */}}
{{- define "password" }}
{{- if not .Values.chosen }}
{{- $old := lookup "v1" "Secret" .Release.Namespace "kept" }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "an upgrade needs the password" }}{{ end }}
{{- $_ := set .Values "chosen" (dig "data" "password" (randAlphaNum 24 | b64enc) $old) }}
{{- end }}
{{- .Values.chosen }}
{{- end }}
