{{- /* Helm runs these before it changes anything, and names the one that fails. Pods pull their image with no secret, so its check has none. */}}
{{- range $value := list "image" "controller-image" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shutdownproxy-pull-and-run-{{ $value }}
  namespace: {{ quote $.Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  activeDeadlineSeconds: {{ $.Values.imageCheckSeconds | default 120 | int }}
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      # A mesh's proxy would keep the Job from finishing.
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: {{ toJson $.Values.controller.nodeSelector }}
      tolerations: {{ toJson $.Values.controller.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- if eq $value "image" }}
      containers:
        - {{ include "shutdownproxy.imageCheck" $ | indent 10 | trim }}
      {{- else }}
      imagePullSecrets: {{ toJson $.Values.controller.imagePullSecrets }}
      containers:
        - name: check-values
          image: {{ include "shutdownproxy.controllerImage" $ }}
          args:
            - --check
            {{- include "shutdownproxy.controllerArgs" $ | nindent 12 }}
          {{- include "shutdownproxy.restricted" $ | nindent 10 }}
      {{- end }}
{{- end }}
