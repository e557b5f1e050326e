# An ordinary workload, with numeric ports and default probes. Each case fills in its own parts.
apiVersion: apps/v1
kind: {{or .Kind "Deployment"}}
metadata: {name: web}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: {{.Grace}}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      volumes:
        - {name: conf, configMap: {name: nginx}}
        - {name: tmp, emptyDir: {}}
      containers:
        {{- range .Containers}}
        - name: {{.Name}}
          image: {{.Image}}
          command: {{.Command}}
          env:
            - {name: PORT, value: "{{.Port}}"}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{containerPort: {{.Port}}}]
          readinessProbe: { {{.Probe}} }
          livenessProbe: { {{.Probe}} }
          {{- with .Hook}}
          lifecycle: {preStop: { {{.}} }}
          {{- end}}
          volumeMounts: [{name: conf, mountPath: /conf}, {name: tmp, mountPath: /tmp}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        {{- end}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: {{(index .Containers 0).Port}}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off;
    master_process off;
    pid /tmp/pid;
    events {}
    http {
      access_log off;
      client_body_temp_path /tmp/t;
      fastcgi_temp_path /tmp/t;
      proxy_temp_path /tmp/t;
      scgi_temp_path /tmp/t;
      uwsgi_temp_path /tmp/t;
      server {
        listen 8080;
        location / { proxy_pass http://127.0.0.1:3000; }
        location = /nginx { return 200; }
      }
    }
