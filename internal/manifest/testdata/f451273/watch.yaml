# The shop's front end.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80
      targetPort: http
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
      annotations:
        shutdownproxy/restore: '{"format":1,"container":"app","options":"21bb0e37","ports":[9740],"changes":[{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
    spec:
      x-unknown:   [kept, "as", 'it is']

      containers:
        - name: app
          image: shop/web:1.4   # bumped by a bot
          command: [/web, --verbose]
          ports:
            - name: http
              containerPort: 8080  # the only port
          env:
            - name: MOTD
              value: |
                Welcome.
                  # not a comment

          # Probes
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          readinessProbe:
            tcpSocket:
              port: 8080
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/app
                port: 9740
                httpHeaders:
                  - name: X-Shutdown-Token
                    value: secret
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: shutdownproxy
          image: proxy:1
          args:
            - sidecar
            - --watch=8080
            - --liveness=http://:8080/healthz
            - --readiness=tcp://:8080
            - --probe-period=5s
            - --liveness-period=10s
            - --stop-timeout=30s
            - --grace=60s
            - --hook-token=secret
          ports:
            - name: shutdown-admin
              containerPort: 9740
          lifecycle:
            preStop:
              httpGet:
                path: /prestop
                port: 9740
                httpHeaders:
                  - name: X-Shutdown-Token
                    value: secret
          restartPolicy: Always
          livenessProbe:
            httpGet:
              path: /ping
              port: 9740
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9740
            periodSeconds: 2
          resources:
            requests:
              cpu: 5m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
# The end.
