apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: web
spec:
  template:
    spec:
      timeoutSeconds: 120
      containers:
        - image: shop/web:1.4
          command: [/.shutdownproxy/shutdownproxy, run, "--listen=:9741", "--upstream=:8080", --liveness=/healthz, --readiness=/ready, --probe-period=10s, --stall-timeout=30s, --grace=90s, --fallback-to-logs=true, "--", /web]
          args: ["--port=8080"]
          readinessProbe:
            httpGet: {path: /ready, port: 9741}
          livenessProbe:
            httpGet: {path: /healthz}
          ports:
            - containerPort: 9741
          volumeMounts:
            - name: shutdownproxy
              mountPath: /.shutdownproxy
              readOnly: true
      initContainers:
        - name: shutdownproxy
          image: proxy:1
          args:
            - copy
            - /.shutdownproxy/shutdownproxy
          volumeMounts:
            - name: shutdownproxy
              mountPath: /.shutdownproxy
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
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: shutdownproxy
        shutdownproxy/restore: '{"format":1,"ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"set","at":"app/readinessProbe/httpGet/port","was":8080,"now":9741},{"op":"create","at":"app/ports"},{"op":"add","at":"app/ports/0"},{"op":"set","at":"app/args/0","was":"--port=$(PORT)","now":"--port=8080"},{"op":"create","at":"app/volumeMounts"},{"op":"add","at":"app/volumeMounts/shutdownproxy"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"spec/volumes"},{"op":"add","at":"spec/volumes/shutdownproxy"},{"op":"create","at":"metadata"},{"op":"create","at":"metadata/annotations"},{"op":"set","at":"metadata/annotations/cluster-autoscaler.kubernetes.io~1safe-to-evict-local-volumes","now":"shutdownproxy"},{"op":"wrap","at":"app/command"}]}'
