# Required: the image that pods get. Every node must be able to pull it without a pull secret.
image: ""

# An install, upgrade or rollback first runs both images, and fails if either has not run within this time.
imageCheckSeconds: 120

# Defaults for every pod. Each is named after the annotation that overrides it: drain, balancer, supervise, flags or min-wait.
defaults: {}

nodeAgent:
  # The agent installs the capture rules and kills deadlocked apps. Without it, pods get a watch.
  enabled: true
  # The agent's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 48Mi}
    limits: {memory: 128Mi}
  # The agent's PriorityClass. A high one keeps it on nodes that are full.
  priorityClassName: ""

# The cap on a wait that is learnt. The slowest cloud balancers lag by about this much.
longestLearntWait: 120s

controller:
  # Required: the image of the controller and of the node agent.
  image: ""
  imagePullSecrets: []
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  # For clusters whose API server cannot reach pods, such as EKS with an overlay network. Each replica then needs a node where its ports are free.
  hostNetwork: false
  ports: {webhook: 9443, metrics: 8080, health: 8081}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"

certManager:
  # Otherwise the controller makes and renews its own certificate.
  enabled: false
  # Such as {kind: ClusterIssuer, name: internal}. Without one, the certificate is self-signed.
  issuerRef: {}
