{{/* `pods` is text, since Helm would merge a map with the default's labels. */}}
{{- define "bolso.podSelector" -}}
{{- $labels := dict }}
{{- range splitList "," .pods | compact }}
  {{- $_ := set $labels (splitList "=" . | first) (splitList "=" . | last) }}
{{- end }}
{{- dict "matchLabels" $labels | toJson }}
{{- end }}

{{/* A tier's pods and addresses, as a rule's peers. It is never empty, since that would allow everyone. */}}
{{- define "bolso.peers" -}}
{{- $peers := list }}
{{- if .namespace }}
  {{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .namespace) }}
  {{- $peers = list (dict "namespaceSelector" $namespace "podSelector" (include "bolso.podSelector" . | fromJson)) }}
{{- end }}
{{- range .cidrs }}{{ $peers = append $peers (dict "ipBlock" (dict "cidr" .)) }}{{ end }}
{{- toJson $peers }}
{{- end }}

{{/* Takes the root and some parts. Gives their pods as a peer for a policy in another namespace. */}}
{{- define "bolso.ownPeer" -}}
namespaceSelector:
  matchLabels: {kubernetes.io/metadata.name: {{ (first .).Release.Namespace | quote }}}
podSelector:
  matchLabels:
    app.kubernetes.io/name: bolso
    app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
  matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: {{ toJson (rest .) }}}
{{- end }}

{{- define "bolso.ports" -}}
[{{ range $index, $port := . }}{{ if $index }}, {{ end }}{port: {{ $port }}}{{ end }}]
{{- end }}

{{- define "bolso.toDns" -}}
- to: {{ include "bolso.peers" .dns }}
  ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}

{{- define "bolso.moreRules" -}}
{{- with . }}{{ toYaml . }}{{ end }}
{{- end }}
