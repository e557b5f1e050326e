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
    spec:
      containers:
        - name: front
          image: shop/front:1
          command: [/front]
          ports: [{name: http, containerPort: 8080}]
          lifecycle:
            preStop:
              exec:
                command: [sh, -c, "sleep 5"] # for the ingress
        - name: back
          image: shop/back:1
          ports: [{name: api, containerPort: 3000}]
          livenessProbe:
            tcpSocket: {port: api}
          lifecycle:
            preStop:
              sleep: {seconds: 8}
