{{- $policy := .Values.networkPolicy }}
{{- range $part := list "api" "worker" "migration" "verify" }}
{{- if and $policy.enabled (dig "enabled" true (get $.Values $part)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "bolso.metadata" (list $ $part) | nindent 2 }}
  {{- if eq $part "migration" }}
  annotations:
    # The policy must exist before the migration job, which runs before everything but hooks.
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation
  {{- end }}
spec:
  podSelector:
    matchLabels: {{- include "bolso.selector" (list $ $part) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if has $part (list "api" "worker") }}
  ingress:
    - from: {{ include "bolso.peers" $policy.monitoring }}
      ports: [{port: {{ eq $part "api" | ternary 8000 8001 }}}]
    {{- if eq $part "api" }}
    - from: {{ include "bolso.peers" $policy.edge }}
      ports: [{port: 8000}]
    {{- end }}
  {{- end }}
  egress:
    {{- include "bolso.toDns" $policy | nindent 4 }}
    - to: {{ include "bolso.peers" $policy.data }}
      ports: {{ include "bolso.ports" $policy.data.ports }}
    {{- include "bolso.moreRules" (get $policy (print $part "Egress")) | nindent 4 }}
{{- end }}
{{- end }}
