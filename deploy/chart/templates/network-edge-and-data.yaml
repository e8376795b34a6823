{{- $policy := .Values.networkPolicy }}
{{- range $name, $tier := pick $policy "edge" "data" }}
{{- if and $policy.enabled $tier.isolate }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- /* Two releases with the same name, in different namespaces, may share a tier. */}}
  {{- $place := dict "namespace" $tier.namespace "name" (printf "%s.%s-%s" $.Release.Namespace $.Release.Name $name) }}
  {{- include "bolso.metadata" (list $ $name) | fromYaml | merge $place | toYaml | nindent 2 }}
spec:
  podSelector: {{ include "bolso.podSelector" $tier }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: {{ include "bolso.ports" $tier.ports }}
    {{- if eq $name "data" }}
      from:
        - {{- include "bolso.ownPeer" (list $ "api" "worker" "migration" "verify") | nindent 10 }}
    # Any port is allowed, since nodes replicate, move shards and elect leaders among themselves.
    - from: {{ include "bolso.peers" $tier }}
    {{- end }}
    {{- include "bolso.moreRules" $tier.ingress | nindent 4 }}
  egress:
    {{- include "bolso.toDns" $policy | nindent 4 }}
    {{- if eq $name "data" }}
    - to: {{ include "bolso.peers" $tier }}
    {{- else }}
    - to:
        - {{- include "bolso.ownPeer" (list $ "api") | nindent 10 }}
      ports: [{port: 8000}]
    {{- end }}
    {{- include "bolso.moreRules" $tier.egress | nindent 4 }}
{{- end }}
{{- end }}
