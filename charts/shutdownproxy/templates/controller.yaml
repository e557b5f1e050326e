{{- $name := include "shutdownproxy.name" . -}}
{{- $ports := .Values.controller.ports | default dict -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    {{- /* On the host's network, a new replica may have to wait for an old one's ports. */}}
    rollingUpdate: {maxUnavailable: {{ if .Values.controller.hostNetwork }}1{{ else }}0{{ end }}}
  selector:
    matchLabels:
      {{ include "shutdownproxy.selector" . }}
  template:
    metadata:
      labels:
        {{ include "shutdownproxy.selector" . }}
        app: {{ $name }}
      annotations: {{ toJson .Values.controller.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- range $key := list "hostNetwork" "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $.Values.controller $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{ include "shutdownproxy.selector" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # Where Helm's hooks are not run, this still keeps a replica from giving out an image that cannot start.
      initContainers:
        - {{ include "shutdownproxy.imageCheck" . | indent 10 | trim }}
      containers:
        - name: controller
          image: {{ include "shutdownproxy.controllerImage" . }}
          args:
            {{- include "shutdownproxy.controllerArgs" . | nindent 12 }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook | default 9443 }}}
            - {name: metrics, containerPort: {{ $ports.metrics | default 8080 }}}
            - {name: health, containerPort: {{ $ports.health | default 8081 }}}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "shutdownproxy.restricted" . | nindent 10 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shutdownproxy.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is broken must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{ include "shutdownproxy.selector" . }}
