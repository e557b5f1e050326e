# shutdownproxy as an ordinary sidecar, for clusters that have no native sidecars.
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
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 30 # The same as --grace.
      # With one user for both containers, this lets shutdownproxy kill a deadlocked app.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: shutdownproxy-example:dev
          env:
            - {name: PORT, value: "8081"} # shutdownproxy takes the port that the Service points at.
          # These two stay on the app, so that a failure of the sidecar never restarts it.
          startupProbe:
            httpGet: {path: /healthz, port: 8081}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
          # shutdownproxy answers this one, and fails it during a drain.
          readinessProbe:
            httpGet: {path: /readyz, port: 9740}
            periodSeconds: 2
          # Holds back the app's SIGTERM until the drain is over.
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/app
                port: 9740
                httpHeaders:
                  - {name: X-Shutdown-Token, value: replace-with-a-random-token}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: shutdownproxy
          image: shutdownproxy:dev
          args:
            - sidecar
            - --listen=:8080
            - --upstream=127.0.0.1:8081
            - --liveness=/healthz
            - --readiness=/healthz
            - --grace=30s
            - --stall-timeout=5s # Short, to show it working. It must exceed your app's longest silent request.
            - --watchdog # Acts on a deadlock without waiting for the liveness probe.
            - --app-container=app
            - --hook-token=replace-with-a-random-token
          ports:
            - {name: http, containerPort: 8080}
            - {name: shutdown-admin, containerPort: 9740}
          livenessProbe:
            httpGet: {path: /ping, port: 9740}
          lifecycle:
            preStop:
              httpGet:
                path: /prestop
                port: 9740
                httpHeaders:
                  - {name: X-Shutdown-Token, value: replace-with-a-random-token}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
