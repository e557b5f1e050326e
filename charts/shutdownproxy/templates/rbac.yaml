{{- $name := include "shutdownproxy.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "shutdownproxy.clusterMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  # These decide what a pod is given.
  - {apiGroups: [""], resources: [namespaces, services, limitranges], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: [list, watch]}
  # These lead from a pod to its workload.
  - {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [shutdownproxy.github.io], resources: [drainreports], verbs: [get, list, watch, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if not .Values.certManager.enabled }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ $name }}], verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get{{ if not .Values.certManager.enabled }}, update{{ end }}]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
{{- range $kind, $metadata := dict "ClusterRole" "shutdownproxy.clusterMetadata" "Role" "shutdownproxy.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
# Whoever may view a namespace may read its reports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shutdownproxy-view-reports
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [shutdownproxy.github.io], resources: [drainreports], verbs: [get, list, watch]}
