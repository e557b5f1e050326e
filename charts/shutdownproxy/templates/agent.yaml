{{- if eq (include "shutdownproxy.hasNodeAgent" .) "true" }}
{{- $name := "shutdownproxy-agent" }}
{{- $agent := .Values.nodeAgent | default dict }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}, app: {{ $name }}}
    spec:
      serviceAccountName: {{ $name }}
      hostPID: true
      terminationGracePeriodSeconds: 5
      imagePullSecrets: {{ toJson .Values.controller.imagePullSecrets }}
      priorityClassName: {{ $agent.priorityClassName | default "" | quote }}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              # These nodes run no DaemonSet, so a pod for one would stay pending.
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
      containers:
        - name: agent
          image: {{ include "shutdownproxy.controllerImage" . }}
          args: [--node-agent]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # It has little to do, and each of Go's processors costs memory.
            - {name: GOMAXPROCS, value: "2"}
          resources: {{ $agent.resources | default (dict "requests" (dict "cpu" "10m" "memory" "48Mi") "limits" (dict "memory" "128Mi")) | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # Kubernetes gives capabilities only to root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The default profile would hide the node's first process, and the processes of pods with other profiles.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, KILL]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
