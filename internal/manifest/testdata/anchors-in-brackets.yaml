apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    selector:
      matchLabels: &labels {app: web}
    template:
      metadata: &metadata
        labels: *labels
      spec:
        terminationGracePeriodSeconds: &grace 45
        containers:
        - &app
          name: app
          image: shop/web:1.4
          command: &command [/web]
          ports: &ports
          - name: http
            containerPort: &port 8080
          startupProbe: &probe
            httpGet: {path: /healthz, port: *port}
          livenessProbe: *probe # the same
          readinessProbe:
            <<: &tcp
              tcpSocket: {port: http}
              periodSeconds: 3
            failureThreshold: 1
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: admin}
  spec:
    selector:
      matchLabels: *labels
    template:
      metadata: *metadata
      spec:
        terminationGracePeriodSeconds: *grace
        containers:
        - <<: *app
          image: shop/admin:2
          readinessProbe:
            <<: [*tcp]
- apiVersion: example.com/v1
  kind: Bystander
  metadata: *metadata
  spec:
    container: *app
    merged: {<<: *app, name: other}
    ports: *ports
    numbers: [*port, *grace]
    command: *command
