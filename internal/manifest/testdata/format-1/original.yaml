apiVersion: apps/v1
kind: Deployment
metadata: {name: moved-app}
spec:
  template:
    metadata:
      annotations: ~
    spec:
      terminationGracePeriodSeconds: 10
      securityContext: {runAsUser: 1000, runAsGroup: 1000}
      containers:
        - name: app
          image: web:1
          ports:
            - {name: http, containerPort: 80}
          env:
            - {name: PORT, value: "80"}
          startupProbe: &probe
            tcpSocket: {port: http}
          livenessProbe: *probe # the same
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
            - {name: grpc, containerPort: 50051}
          readinessProbe:
            grpc: {port: 50051}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: knative}
spec:
  template:
    spec:
      containers:
        - image: web:1
          command: [/web, --port=$(PORT)]
