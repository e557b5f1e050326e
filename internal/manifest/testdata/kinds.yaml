---
# Source: shop/templates/empty.yaml
---
# Source: shop/templates/pod.yaml
apiVersion: v1
kind: Pod
metadata:
    name: pod
    annotations:
spec:
    containers:
    -   name: app
        image: "shop/web:1.4"
        command:
        -   "/web"
        ports:
        -   {name: grpc, containerPort: 50051}
        lifecycle: {}
        volumeMounts: []
        livenessProbe:
            grpc:
                port: 50051
                service: shop.Orders
    initContainers: ~
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: statefulset}
spec:
  selector: {matchLabels: {app: statefulset}}
  template:
    metadata: {labels: {app: statefulset}, annotations: {}}
    spec:
      terminationGracePeriodSeconds: 120
      containers: [{name: app, image: "shop/db:3", command: ["/db"], ports: [{name: mysql, containerPort: 3307}], readinessProbe: {tcpSocket: {port: mysql}}}]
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
    spec:
      containers:
      - ports:
        - containerPort: 8443
          name: https
        - containerPort: 9100
          name: metrics
        - containerPort: 8443
          name: quic
          protocol: UDP
        name: app
        image: shop/edge:1
        command:
        # The binary.
        - /edge
        livenessProbe:
          httpGet:
            scheme: HTTPS
            path: '/healthz?full=1'
            port: 'https'
            httpHeaders:
            - name: Host
              value: edge.example
          timeoutSeconds: 3
        readinessProbe:
          exec:
            command: [/edge, ready]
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
      containers:
        - name: app
          image: shop/migrate:1
          command: [/migrate]
