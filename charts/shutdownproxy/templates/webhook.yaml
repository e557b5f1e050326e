{{- $name := include "shutdownproxy.name" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
spec:
  selector:
    {{ include "shutdownproxy.selector" . }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "shutdownproxy.clusterMetadata" . | nindent 2 }}
  annotations:
    # Otherwise AKS takes over namespaceSelector, and the next upgrade conflicts with it.
    admissions.enforcer/disabled: "true"
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
    {{- end }}
webhooks:
  - name: pods.shutdownproxy.github.io
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /pods}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchLabels: {shutdownproxy/inject: enabled}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [{{ $name }}, shutdownproxy-agent]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    # A later webhook may take away what kept a pod from being injected.
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
---
{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" $name) | toJson }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The controller fills this in. The right to create it could not be confined to one name.
apiVersion: v1
kind: Secret
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
{{- end }}
