apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        shutdownproxy/restore: '{"format":1,"container":"front","ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"create","at":"app/readinessProbe"},{"op":"point","at":"app/readinessProbe"},{"op":"set","at":"app/ports/http/containerPort","was":8080,"now":9741},{"op":"add","at":"app/ports/upstream-8080"},{"op":"set","at":"spec/containers/back/lifecycle/preStop","was":{"sleep":{"seconds":8}},"now":{"sleep":{"seconds":33}},"text":"\n              sleep: {seconds: 8}"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":55},{"op":"point","at":"app/lifecycle/preStop","was":{"exec":{"command":["sh","-c","sleep 5"]}},"text":"\n              exec:\n                command: [sh, -c, \"sleep 5\"] # for the ingress"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
    spec:
      containers:
        - name: front
          image: shop/front:1
          command: [/front]
          ports: [{name: http, containerPort: 9741}, {name: upstream-8080, containerPort: 8080}]
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/app
                port: 9740
                httpHeaders:
                  - name: X-Shutdown-Token
                    value: secret
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9740
            periodSeconds: 2
        - name: back
          image: shop/back:1
          ports: [{name: api, containerPort: 3000}]
          livenessProbe:
            tcpSocket: {port: api}
          lifecycle:
            preStop:
              sleep: {seconds: 33}
      terminationGracePeriodSeconds: 55
      initContainers:
        - name: shutdownproxy
          image: proxy:1
          args:
            - sidecar
            - --listen=:9741
            - --upstream=:8080
            - --source=pod
            - --probe-period=10s
            - --stop-timeout=25s
            - --min-wait=5s
            - --grace=55s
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
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
