{{- if .Values.verify.enabled }}
{{- $verify := list . "verify" }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "bolso.metadata" $verify | nindent 2 }}
spec:
  schedule: {{ include "bolso.cron" (list .Values.verify.at "*") }}
  timeZone: {{ quote .Values.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      # Without a deadline, a job that hangs would keep the next day's job from starting.
      activeDeadlineSeconds: 82800
      template:
        metadata:
          labels: {{- include "bolso.selector" $verify | nindent 12 }}
          annotations: {{ toJson .Values.podAnnotations }}
        spec:
          restartPolicy: Never
          {{- include "bolso.pod" $verify | nindent 10 }}
              args: [verify, --jobs={{ .Values.verify.processes }}]
{{- end }}
