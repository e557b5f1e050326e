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
        shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"httpGet":{"path":"/healthz","port":"http"}}},{"op":"set","at":"app/livenessProbe/failureThreshold","now":5},{"op":"set","at":"app/ports/http/containerPort","was":8080,"now":9741},{"op":"add","at":"app/ports/upstream-8080"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
    spec:
      x-unknown:   [kept, "as", 'it is']

      containers:
        - name: app
          image: shop/web:1.4   # bumped by a bot
          command: [/web, --verbose]
          ports:
            - name: http
              containerPort: 9741  # the only port
            - name: upstream-8080
              containerPort: 8080
          env:
            - name: MOTD
              value: |
                Welcome.
                  # not a comment

          # Probes
          livenessProbe:
            httpGet:
              path: /livez
              port: 9740
            failureThreshold: 5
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
            - --listen=:9741
            - --upstream=:8080
            - --source=pod
            - --liveness=/healthz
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
              cpu: 10m
              memory: 32Mi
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
