# nginx, with a path that only loopback may have.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nginx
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
        location / { return 200; }
        location /private { allow 127.0.0.1; deny all; alias /conf/nginx.conf; }
      }
    }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      volumes:
        - {name: conf, configMap: {name: nginx}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: app
          image: NGINX_IMAGE
          command: [NGINX_COMMAND, -e, stderr, -c, /conf/nginx.conf]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 1
          volumeMounts:
            - {name: conf, mountPath: /conf}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
