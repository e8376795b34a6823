{{- if .Values.migration.enabled }}
{{- $migration := list . "migration" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "bolso.metadata" $migration | nindent 2 }}
  annotations:
    # It does not run before a rollback, since no migration goes backwards.
    helm.sh/hook: pre-install,pre-upgrade
    # A failed job is kept, so that its log can be read.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # It gives up on a lock that it can't get quickly, and is safe to repeat.
  backoffLimit: 4
  activeDeadlineSeconds: {{ int .Values.migration.deadlineSeconds }}
  template:
    metadata:
      labels: {{- include "bolso.selector" $migration | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      # As process 1 it ignores SIGTERM, and would keep its locks while Kubernetes waited.
      terminationGracePeriodSeconds: 1
      {{- include "bolso.pod" $migration | nindent 6 }}
          args: [migrate]
{{- end }}
