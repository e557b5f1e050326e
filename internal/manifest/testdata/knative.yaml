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
          command: [/web]
          args: ["--port=$(PORT)"]
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
          livenessProbe:
            httpGet: {path: /healthz}
