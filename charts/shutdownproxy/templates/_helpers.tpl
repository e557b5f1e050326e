{{/* A cluster has one controller, so the name does not follow the release's, and Helm refuses a second. */}}
{{- define "shutdownproxy.name" -}}
shutdownproxy-controller
{{- end }}

{{- define "shutdownproxy.selector" -}}
app.kubernetes.io/name: {{ include "shutdownproxy.name" . }}
{{- end }}

{{- define "shutdownproxy.clusterMetadata" -}}
name: {{ include "shutdownproxy.name" . }}
labels:
  {{ include "shutdownproxy.selector" . }}
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "shutdownproxy.metadata" -}}
{{ include "shutdownproxy.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "shutdownproxy.image" -}}
{{ required "set image to the shutdownproxy image that pods are to get; make image builds it" .Values.image | quote }}
{{- end }}

{{- define "shutdownproxy.controllerImage" -}}
{{ required "set controller.image to the controller's image; make image builds it" .Values.controller.image | quote }}
{{- end }}

{{/* With --reuse-values, an upgrade has none of the values that its chart adds, so the templates repeat their defaults. */}}
{{- define "shutdownproxy.hasNodeAgent" -}}
{{ dig "enabled" true (.Values.nodeAgent | default dict) }}
{{- end }}

{{- define "shutdownproxy.restricted" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson .Values.controller.resources }}
{{- end }}

{{/* A container that fails unless the image can be pulled, and is a shutdownproxy recent enough for what the controller writes. */}}
{{- define "shutdownproxy.imageCheck" -}}
name: check-image
image: {{ include "shutdownproxy.image" . }}
args: [capture, --port=8080, --help]
{{ include "shutdownproxy.restricted" . }}
{{- end }}

{{- define "shutdownproxy.controllerArgs" -}}
- --name={{ include "shutdownproxy.name" . }}
- --namespace={{ .Release.Namespace }}
- {{ print "--image=" .Values.image | quote }}
- --longest-learnt-wait={{ .Values.longestLearntWait }}
- --cert-manager={{ .Values.certManager.enabled }}
- --expect-rules={{ include "shutdownproxy.hasNodeAgent" . }}
{{- range $name, $value := .Values.defaults }}
- {{ print "--default=" $name "=" $value | replace "$" "$$" | quote }}
{{- end }}
{{- range $name, $port := .Values.controller.ports }}
- --{{ $name }}-port={{ $port }}
{{- end }}
{{- end }}
