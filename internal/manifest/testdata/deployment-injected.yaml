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
        shutdownproxy/restore: '{"format":3,"ports":[9740],"changes":[{"op":"create","at":"spec/containers/app/lifecycle"},{"op":"create","at":"spec/containers/app/lifecycle/preStop"},{"op":"point","at":"spec/containers/app/lifecycle/preStop"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"set","at":"spec/containers/app/livenessProbe/terminationGracePeriodSeconds","now":30},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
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
            terminationGracePeriodSeconds: 30
          readinessProbe:
            tcpSocket:
              port: 8080
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/hold?container=app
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
            - --capture=8080
            - --stop-timeout=30s
            - --grace=60s
            - --hook-token=secret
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
          livenessProbe:
            httpGet:
              path: /ping
              port: 9740
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 1
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9740
            periodSeconds: 2
          restartPolicy: Always
# The end.
