{{- $api := list . "api" }}
{{- $scheme := empty .Values.api.tlsSecret | ternary "http" "https" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "bolso.metadata" $api | nindent 2 }}
spec:
  {{- /* With `replicas` set, each upgrade would undo the autoscaler's work. */}}
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.api.replicas }}
  {{- end }}
  {{- include "bolso.rollout" $api | nindent 2 }}
  template:
    metadata:
      labels: {{- include "bolso.selector" $api | nindent 8 }}
      annotations:
        {{- dict "prometheus.io/scrape" "true" "prometheus.io/port" "8000" "prometheus.io/scheme" $scheme | merge (deepCopy .Values.podAnnotations) | toYaml | nindent 8 }}
    spec:
      # The API takes up to 25 seconds to answer what it has accepted.
      terminationGracePeriodSeconds: {{ add .Values.api.drainSeconds 30 }}
      {{- include "bolso.spread" $api | nindent 6 }}
      {{- include "bolso.pod" $api | nindent 6 }}
          args: [serve, --host=0.0.0.0, --port=8000]
          ports:
            - {name: http, containerPort: 8000}
          # /healthz asks nothing of the database, so no outage there restarts a pod.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ upper $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # /readyz passes while any node answers, so one dead node takes no pod out.
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 3
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ .Values.api.drainSeconds }}"]
---
apiVersion: v1
kind: Service
metadata:
  {{- include "bolso.metadata" $api | nindent 2 }}
  annotations: {{ toJson .Values.api.service.annotations }}
spec:
  type: {{ .Values.api.service.type }}
  {{- if ne .Values.api.service.type "ClusterIP" }}
  # This keeps the caller's address, which the network policy checks.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "bolso.selector" $api | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ $scheme }}}
