# A Job that shares the labels of a Service.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: web}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: web}
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: app
          image: shutdownproxy-example:dev
          args: [-job=2s, -exit-code=3]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
