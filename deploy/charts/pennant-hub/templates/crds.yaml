{{- /*
In templates, so that an upgrade changes them. files/crds.yaml is the output of `pennant crds hub`,
with the admission policies, which stay for as long as the objects that they guard.
The hub and the agent both serve two of the kinds. On a cluster that has both, those belong to
whichever came first.
*/}}
{{- $shared := list "diffrequests.pennant.dev" "resumerequests.pennant.dev" }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $ours := true }}
{{- if has $crd.metadata.name $shared }}
{{- with lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $notes := .metadata.annotations | default dict }}
{{- $ours = and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- if $ours }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
