apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: web
spec:
  template:
    spec:
      timeoutSeconds: 300
      containers:
        - image: web:1
          command: [/shutdownproxy, run, --liveness=/healthz, --, /web]
          ports: [{containerPort: 8000}]
          livenessProbe:
            httpGet: {path: /healthz}
