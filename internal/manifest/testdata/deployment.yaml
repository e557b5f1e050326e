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
    spec:
      x-unknown:   [kept, "as", 'it is']

      containers:
        - name: app
          image: shop/web:1.4   # bumped by a bot
          command: [/web, --verbose]
          ports:
            - name: http
              containerPort: 8080  # the only port
          env:
            - name: MOTD
              value: |
                Welcome.
                  # not a comment

          # Probes
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          readinessProbe:
            tcpSocket:
              port: 8080
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
# The end.
