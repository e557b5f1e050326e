apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "2"
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"apps/v1","kind":"Deployment","metadata":{"annotations":{"deployment.kubernetes.io/revision":"1"},"creationTimestamp":"2026-12-25T03:46:04Z","generation":1,"name":"web","namespace":"shop","resourceVersion":"2755","uid":"741d3bd2-f102-443a-8212-8c0939bb6bd1"},"spec":{"progressDeadlineSeconds":600,"replicas":0,"revisionHistoryLimit":10,"selector":{"matchLabels":{"app":"web"}},"strategy":{"rollingUpdate":{"maxSurge":"25%","maxUnavailable":"25%"},"type":"RollingUpdate"},"template":{"metadata":{"annotations":{"shutdownproxy/restore":"{\"format\":1,\"container\":\"app\",\"ports\":[9740,9741],\"routes\":[[9741,8080]],\"changes\":[{\"op\":\"point\",\"at\":\"app/livenessProbe\",\"was\":{\"httpGet\":{\"path\":\"/healthz\",\"port\":\"http\",\"scheme\":\"HTTP\"}}},{\"op\":\"point\",\"at\":\"app/readinessProbe\",\"was\":{\"tcpSocket\":{\"port\":8080}}},{\"op\":\"set\",\"at\":\"app/ports/http/containerPort\",\"was\":8080,\"now\":9741},{\"op\":\"set\",\"at\":\"spec/terminationGracePeriodSeconds\",\"was\":30,\"now\":60},{\"op\":\"create\",\"at\":\"app/lifecycle\"},{\"op\":\"create\",\"at\":\"app/lifecycle/preStop\"},{\"op\":\"point\",\"at\":\"app/lifecycle/preStop\"},{\"op\":\"create\",\"at\":\"spec/initContainers\"},{\"op\":\"add\",\"at\":\"spec/initContainers/shutdownproxy\"},{\"op\":\"create\",\"at\":\"metadata/annotations\"}]}"},"labels":{"app":"web"}},"spec":{"containers":[{"command":["/web","--verbose"],"env":[{"name":"MOTD","value":"Welcome.\n  # not a comment\n"}],"image":"shop/web:1.4","imagePullPolicy":"IfNotPresent","lifecycle":{"preStop":{"httpGet":{"httpHeaders":[{"name":"X-Shutdown-Token","value":"secret"}],"path":"/prestop/app","port":9740}}},"livenessProbe":{"failureThreshold":3,"httpGet":{"path":"/livez","port":9740,"scheme":"HTTP"},"periodSeconds":10,"successThreshold":1,"timeoutSeconds":1},"name":"app","ports":[{"containerPort":9741,"name":"http","protocol":"TCP"}],"readinessProbe":{"failureThreshold":3,"httpGet":{"path":"/readyz","port":9740},"periodSeconds":5,"successThreshold":1,"timeoutSeconds":1},"resources":{"requests":{"cpu":"100m","memory":"64Mi"}},"terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File"}],"dnsPolicy":"ClusterFirst","initContainers":[{"args":["sidecar","--listen=:9741","--upstream=127.0.0.1:8080","--liveness=/healthz","--readiness=tcp://127.0.0.1:8080","--stop-timeout=30s","--grace=60s","--hook-token=secret"],"image":"proxy:1","lifecycle":{"preStop":{"httpGet":{"httpHeaders":[{"name":"X-Shutdown-Token","value":"secret"}],"path":"/prestop","port":9740}}},"livenessProbe":{"httpGet":{"path":"/ping","port":9740},"timeoutSeconds":5},"name":"shutdownproxy","ports":[{"containerPort":9740,"name":"shutdown-admin"}],"resources":{"requests":{"cpu":"50m","memory":"32Mi"}},"restartPolicy":"Always","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}},"startupProbe":{"failureThreshold":60,"httpGet":{"path":"/ping","port":9740},"periodSeconds":1}}],"restartPolicy":"Always","schedulerName":"default-scheduler","securityContext":{},"terminationGracePeriodSeconds":60}}},"status":{"conditions":[{"lastTransitionTime":"2026-12-25T03:46:04Z","lastUpdateTime":"2026-12-25T03:46:04Z","message":"Deployment has minimum availability.","reason":"MinimumReplicasAvailable","status":"True","type":"Available"},{"lastTransitionTime":"2026-12-25T03:46:04Z","lastUpdateTime":"2026-12-25T03:46:04Z","message":"ReplicaSet \"web-67999d7d58\" has successfully progressed.","reason":"NewReplicaSetAvailable","status":"True","type":"Progressing"}],"observedGeneration":1}}
  creationTimestamp: "2026-12-25T03:46:04Z"
  generation: 2
  name: web
  namespace: shop
  resourceVersion: "2763"
  uid: 741d3bd2-f102-443a-8212-8c0939bb6bd1
spec:
  progressDeadlineSeconds: 600
  replicas: 0
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: web
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      annotations:
        shutdownproxy/restore: '{"format":1,"container":"app","ports":[9740,9741],"routes":[[9741,8080]],"changes":[{"op":"point","at":"app/livenessProbe","was":{"httpGet":{"path":"/healthz","port":"http","scheme":"HTTP"}}},{"op":"point","at":"app/readinessProbe","was":{"tcpSocket":{"port":8080}}},{"op":"set","at":"app/ports/http/containerPort","was":8080,"now":9741},{"op":"set","at":"spec/terminationGracePeriodSeconds","was":30,"now":60},{"op":"create","at":"app/lifecycle"},{"op":"create","at":"app/lifecycle/preStop"},{"op":"point","at":"app/lifecycle/preStop"},{"op":"create","at":"spec/initContainers"},{"op":"add","at":"spec/initContainers/shutdownproxy"},{"op":"create","at":"metadata/annotations"}]}'
      labels:
        app: web
    spec:
      containers:
      - command:
        - /web
        - --verbose
        env:
        - name: MOTD
          value: |
            Welcome.
              # not a comment
        image: shop/web:1.4
        imagePullPolicy: IfNotPresent
        lifecycle:
          preStop:
            httpGet:
              httpHeaders:
              - name: X-Shutdown-Token
                value: secret
              path: /prestop/app
              port: 9740
              scheme: HTTP
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /livez
            port: 9740
            scheme: HTTP
          periodSeconds: 10
          successThreshold: 1
          timeoutSeconds: 1
        name: app
        ports:
        - containerPort: 9741
          name: http
          protocol: TCP
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /readyz
            port: 9740
            scheme: HTTP
          periodSeconds: 5
          successThreshold: 1
          timeoutSeconds: 1
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      initContainers:
      - args:
        - sidecar
        - --listen=:9741
        - --upstream=127.0.0.1:8080
        - --liveness=/healthz
        - --readiness=tcp://127.0.0.1:8080
        - --stop-timeout=30s
        - --grace=60s
        - --hook-token=secret
        image: proxy:1
        imagePullPolicy: IfNotPresent
        lifecycle:
          preStop:
            httpGet:
              httpHeaders:
              - name: X-Shutdown-Token
                value: secret
              path: /prestop
              port: 9740
              scheme: HTTP
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /ping
            port: 9740
            scheme: HTTP
          periodSeconds: 10
          successThreshold: 1
          timeoutSeconds: 5
        name: shutdownproxy
        ports:
        - containerPort: 9740
          name: shutdown-admin
          protocol: TCP
        resources:
          requests:
            cpu: 50m
            memory: 32Mi
        restartPolicy: Always
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 60
          httpGet:
            path: /ping
            port: 9740
            scheme: HTTP
          periodSeconds: 1
          successThreshold: 1
          timeoutSeconds: 1
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 60
status:
  conditions:
  - lastTransitionTime: "2026-12-25T03:46:04Z"
    lastUpdateTime: "2026-12-25T03:46:04Z"
    message: Deployment has minimum availability.
    reason: MinimumReplicasAvailable
    status: "True"
    type: Available
  - lastTransitionTime: "2026-12-25T03:46:04Z"
    lastUpdateTime: "2026-12-25T03:46:05Z"
    message: ReplicaSet "web-5b959b4484" has successfully progressed.
    reason: NewReplicaSetAvailable
    status: "True"
    type: Progressing
  observedGeneration: 2
