# The image that pods get. It is required. Every node must be able to pull it without a pull secret.
image: ""

# How long an install or upgrade waits for both images to be pulled and run.
imageCheckSeconds: 120

# Values for the annotations drain, balancer, supervise, flags and min-wait, for pods that lack them.
defaults: {}

nodeAgent:
  # Whether to install the node agent.
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 128Mi}
  # A high priority keeps the agent on nodes that are full.
  priorityClassName: ""

# The longest --min-wait that can be learnt.
longestLearntWait: 120s

controller:
  # The image of the controller and the node agent. It is required.
  image: ""
  imagePullSecrets: []
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  # Set this if the API server cannot reach pods. Each replica then needs a node where its ports are free.
  hostNetwork: false
  ports: {webhook: 9443, metrics: 8080, health: 8081}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"

certManager:
  # Whether cert-manager keeps the webhook's certificate. Otherwise the controller does.
  enabled: false
  # The issuer to use. Without one, the certificate is self-signed.
  issuerRef: {}
