---
# Source: shop/templates/empty.yaml
---
# Source: shop/templates/pod.yaml
apiVersion: v1
kind: Pod
metadata:
    name: pod
    annotations:
        shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740,9741],"routes":[[9741,50051]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"grpc":{"port":50051,"service":"shop.Orders"}}},{"op":"set","at":"app/livenessProbe/failureThreshold","now":5},{"op":"create","at":"app/readinessProbe"},{"op":"point","at":"app/readinessProbe"},{"op":"set","at":"app/ports/grpc/containerPort","was":50051,"now":9741},{"op":"add","at":"app/ports/upstream-50051"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers","was":null},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations","was":null}]}'
spec:
    containers:
    -   name: app
        image: "shop/web:1.4"
        command:
        -   "/web"
        ports:
        -   {name: grpc, containerPort: 9741}
        - name: upstream-50051
          containerPort: 50051
        lifecycle:
            preStop:
                httpGet:
                    path: /prestop/app
                    port: 9740
                    httpHeaders:
                    - name: X-Shutdown-Token
                      value: secret
        volumeMounts: []
        livenessProbe:
            grpc:
                port: 9740
                service: liveness
            failureThreshold: 5
        readinessProbe:
            httpGet:
                path: /readyz
                port: 9740
            periodSeconds: 2
    initContainers: # shutdownproxy: was ~
    - name: shutdownproxy
      image: proxy:1
      args:
      - sidecar
      - --listen=:9741
      - --upstream=:50051
      - --source=pod
      - --liveness=grpc://:50051/shop.Orders
      - --probe-period=10s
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
      securityContext:
          allowPrivilegeEscalation: false
          capabilities:
              drop:
              - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
              type: RuntimeDefault
    terminationGracePeriodSeconds: 60
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: statefulset}
spec:
  selector: {matchLabels: {app: statefulset}}
  template:
    metadata: {labels: {app: statefulset}, annotations: {shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740,9741],"routes":[[9741,3307]],"changes":[{"op":"set","at":"app/readinessProbe/tcpSocket/port","was":"mysql","now":3307},{"op":"set","at":"app/ports/mysql/containerPort","was":3307,"now":9741},{"op":"add","at":"app/ports/upstream-3307"},{"op":"set","at":"spec/terminationGracePeriodSeconds","was":120,"now":150},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"}]}'}}
    spec:
      terminationGracePeriodSeconds: 150
      containers: [{name: app, image: "shop/db:3", command: ["/db"], ports: [{name: mysql, containerPort: 9741}, {name: upstream-3307, containerPort: 3307}], readinessProbe: {tcpSocket: {port: 3307}}, lifecycle: {preStop: {httpGet: {path: /prestop/app, port: 9740, httpHeaders: [{name: X-Shutdown-Token, value: secret}]}}}}]
      initContainers:
      - name: shutdownproxy
        image: proxy:1
        args:
        - sidecar
        - --listen=:9741
        - --upstream=:3307
        - --protocol=tcp
        - --source=pod
        - --readiness=tcp://:3307
        - --probe-period=10s
        - --stop-timeout=120s
        - --grace=150s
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
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemonset
spec:
  selector:
    matchLabels:
      app: daemonset
  template:
    metadata:
      labels:
        app: daemonset
      annotations:
        shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740,9741,9742],"routes":[[9741,8443],[9742,9100]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"httpGet":{"scheme":"HTTPS","path":"/healthz?full=1","port":"https","httpHeaders":[{"name":"Host","value":"edge.example"}]}}},{"op":"set","at":"app/livenessProbe/failureThreshold","now":5},{"op":"set","at":"app/ports/https/containerPort","was":8443,"now":9741},{"op":"add","at":"app/ports/upstream-8443"},{"op":"set","at":"app/ports/metrics/containerPort","was":9100,"now":9742},{"op":"add","at":"app/ports/upstream-9100"},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
    spec:
      containers:
      - ports:
        - containerPort: 9741
          name: https
        - containerPort: 9742
          name: metrics
        - containerPort: 8443
          name: quic
          protocol: UDP
        - name: upstream-8443
          containerPort: 8443
        - name: upstream-9100
          containerPort: 9100
        name: app
        image: shop/edge:1
        command:
        # The binary.
        - /edge
        livenessProbe:
          httpGet:
            scheme: HTTP
            path: '/livez'
            port: 9740 # shutdownproxy: was 'https'
            httpHeaders:
            - name: Host
              value: edge.example
          timeoutSeconds: 3
          failureThreshold: 5
        readinessProbe:
          exec:
            command: [/edge, ready]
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
        - --upstream=:8443
        - --route=9742=:9100
        - --source=pod
        - --liveness=https://:8443/healthz?full=1
        - --probe-period=10s
        - --probe-timeout=3s
        - "--probe-header=Host: edge.example"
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
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
...
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: cronjob
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: app
              image: shop/report:1
              command:
                - sh
                - -c
                - >-
                  report
                  --all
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
                - --listen=none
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
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop:
                    - ALL
                readOnlyRootFilesystem: true
                runAsNonRoot: true
                seccompProfile:
                  type: RuntimeDefault
        metadata:
          annotations:
            shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740],"changes":[{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata"},{"op":"create","at":"metadata/annotations"}]}'
---
apiVersion: batch/v1
kind: Job
metadata:
  name: job
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - {name: wait, image: "shop/wait:1"}
        - name: shutdownproxy
          image: proxy:1
          args:
            - sidecar
            - --listen=none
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
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
      containers:
        - name: app
          image: shop/migrate:1
          command: [/migrate]
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/app
                port: 9740
                httpHeaders:
                  - name: X-Shutdown-Token
                    value: secret
      terminationGracePeriodSeconds: 60
    metadata:
      annotations:
        shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740],"changes":[{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata"},{"op":"create","at":"metadata/annotations"}]}'
