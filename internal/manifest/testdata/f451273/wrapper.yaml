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
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: shutdownproxy
        shutdownproxy/restore: '{"format":1,"container":"app","options":"236f8940","ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"httpGet":{"path":"/healthz","port":"http"}}},{"op":"point","at":"app/readinessProbe","was":{"tcpSocket":{"port":8080}}},{"op":"set","at":"app/ports/http/containerPort","was":8080,"now":9741},{"op":"add","at":"app/ports/upstream-8080"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/volumeMounts"},{"op":"add","at":"app/volumeMounts/shutdownproxy"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"spec/volumes"},{"op":"add","at":"spec/volumes/shutdownproxy"},{"op":"create","at":"metadata/annotations"},{"op":"set","at":"metadata/annotations/cluster-autoscaler.kubernetes.io~1safe-to-evict-local-volumes","now":"shutdownproxy"},{"op":"add","at":"app/ports/shutdown-admin"},{"op":"wrap","at":"app/command"}]}'
    spec:
      x-unknown:   [kept, "as", 'it is']

      containers:
        - name: app
          image: shop/web:1.4   # bumped by a bot
          command: [/.shutdownproxy/shutdownproxy, run, "--listen=:9741", "--upstream=:8080", --source=pod, --liveness=/healthz, "--readiness=tcp://:8080", --probe-period=5s, --liveness-period=10s, --stop-timeout=30s, --grace=60s, --keep-port=true, "--", /web, --verbose]
          ports:
            - name: http
              containerPort: 9741  # the only port
            - name: upstream-8080
              containerPort: 8080
            - name: shutdown-admin
              containerPort: 9740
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
          readinessProbe:
            httpGet:
              port: 9740
              path: /readyz
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts:
            - name: shutdownproxy
              mountPath: /.shutdownproxy
              readOnly: true
      terminationGracePeriodSeconds: 60
      initContainers:
        - name: shutdownproxy
          image: proxy:1
          args:
            - copy
            - /.shutdownproxy/shutdownproxy
          volumeMounts:
            - name: shutdownproxy
              mountPath: /.shutdownproxy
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
      volumes:
        - name: shutdownproxy
          emptyDir: {}
# The end.
