apiVersion: apps/v1
kind: Deployment
metadata: {name: moved-app}
spec:
  template:
    metadata:
      annotations: # shutdownproxy: was ~
        shutdownproxy/restore: '{"format":1,"container":"app","options":"b9cf7f9c","ports":[9740,9741],"routes":[[80,9741]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"tcpSocket":{"port":"http"}}},{"op":"set","at":"app/startupProbe/tcpSocket/port","was":"http","now":9741},{"op":"create","at":"app/readinessProbe"},{"op":"point","at":"app/readinessProbe"},{"op":"set","at":"app/env/PORT/value","was":"80","now":"9741"},{"op":"create","at":"spec/securityContext/sysctls"},{"op":"add","at":"spec/securityContext/sysctls/net.ipv4.ip_unprivileged_port_start"},{"op":"set","at":"spec/terminationGracePeriodSeconds","was":10,"now":40},{"op":"set","at":"spec/shareProcessNamespace","now":true},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"add","at":"spec/containers/shutdownproxy"},{"op":"create","at":"metadata/annotations","was":null}]}'
    spec:
      terminationGracePeriodSeconds: 40
      securityContext: {runAsUser: 1000, runAsGroup: 1000, sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]}
      containers:
        - name: app
          image: web:1
          ports:
            - {name: http, containerPort: 80}
          env:
            - {name: PORT, value: "9741"}
          startupProbe: &probe
            tcpSocket: {port: 9741}
          livenessProbe: # shutdownproxy: was *probe # the same
            httpGet:
              port: 9740
              path: /livez
          readinessProbe:
            httpGet:
              path: /readyz
              port: 9740
            periodSeconds: 2
          lifecycle:
            preStop:
              httpGet:
                path: /prestop/app
                port: 9740
                httpHeaders:
                  - name: X-Shutdown-Token
                    value: secret
        - name: shutdownproxy
          image: proxy:1
          args:
            - sidecar
            - --listen=:80
            - --upstream=127.0.0.1:9741
            - --liveness=tcp://127.0.0.1:9741
            - --stop-timeout=10s
            - --grace=40s
            - --app-container=app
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
            runAsUser: 1000
            runAsGroup: 1000
      shareProcessNamespace: true
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: wrapped}
spec:
  template:
    spec:
      containers:
        - name: app
          image: web:1
          ports:
            - {name: grpc, containerPort: 9741}
            - name: shutdown-admin
              containerPort: 9740
          readinessProbe:
            grpc: {port: 9740, service: readiness}
          volumeMounts:
            - name: shutdownproxy
              mountPath: /.shutdownproxy
              readOnly: true
          command:
            - /.shutdownproxy/shutdownproxy
            - run
            - --listen=:9741
            - --upstream=127.0.0.1:50051
            - --readiness=grpc://127.0.0.1:50051
            - --stop-timeout=30s
            - --grace=60s
            - --
            - /web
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
        shutdownproxy/restore: '{"format":1,"container":"app","options":"4b5d1abe","ports":[9740,9741],"routes":[[9741,50051]],"changes":[{"op":"point","at":"app/readinessProbe","was":{"grpc":{"port":50051}}},{"op":"set","at":"app/ports/grpc/containerPort","was":50051,"now":9741},{"op":"set","at":"spec/terminationGracePeriodSeconds","now":60},{"op":"create","at":"app/volumeMounts"},{"op":"add","at":"app/volumeMounts/shutdownproxy"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"spec/volumes"},{"op":"add","at":"spec/volumes/shutdownproxy"},{"op":"add","at":"app/ports/shutdown-admin"},{"op":"create","at":"app/command"},{"op":"wrap","at":"app/command","now":["/web"]},{"op":"create","at":"metadata"},{"op":"create","at":"metadata/annotations"}]}'
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: knative}
spec:
  template:
    spec:
      containers:
        - image: web:1
          command: [/shutdownproxy, run, "--listen=:9741", "--upstream=127.0.0.1:8080", --grace=270s, "--", /web, --port=8080]
          ports:
            - containerPort: 9741
    metadata:
      annotations:
        shutdownproxy/restore: '{"format":1,"options":"f732eabc","ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"create","at":"app/ports"},{"op":"add","at":"app/ports/0"},{"op":"set","at":"app/command/1","was":"--port=$(PORT)","now":"--port=8080"},{"op":"wrap","at":"app/command"},{"op":"create","at":"metadata"},{"op":"create","at":"metadata/annotations"}]}'
