{{- range $part := list "api" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "bolso.metadata" (list $ $part) | nindent 2 }}
spec:
  maxUnavailable: 1
  # Without this, a pod that can't start would block its node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "bolso.selector" (list $ $part) | nindent 6 }}
{{- end }}
