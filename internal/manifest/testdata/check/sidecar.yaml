apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 45
      shareProcessNamespace: true
      securityContext: {runAsUser: 1000}
      containers:
        - name: app
          image: web:1
          env: [{name: PORT, value: "8081"}]
          livenessProbe:
            httpGet: {path: /livez, port: 9740}
          readinessProbe:
            httpGet: {path: /readyz, port: 9740}
          lifecycle:
            preStop:
              httpGet: {path: /prestop/app, port: 9740, httpHeaders: [{name: X-Shutdown-Token, value: s3cret}]}
      initContainers:
        - name: drain
          image: registry.example/shutdownproxy:1
          restartPolicy: Always
          env: []
          args:
            - sidecar
            - --liveness=/healthz
            - --grace=45s
            - --app-container=app
            - --hook-token=s3cret
          ports: [{name: http, containerPort: 8080}, {name: admin, containerPort: 9740}]
          startupProbe:
            httpGet: {path: /ping, port: 9740}
          lifecycle:
            preStop:
              httpGet: {port: admin, path: /prestop, httpHeaders: [{name: x-shutdown-token, value: s3cret}]}
