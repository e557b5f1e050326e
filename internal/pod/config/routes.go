package config

// The paths of the admin port. Manifests name them, so they cannot change. Their comments are the manual's.
const (
	// HookPath is the sidecar's own preStop hook. It starts the drain, and returns when that is over. Every hook must send the header X-Shutdown-Token.
	HookPath = "/prestop"
	// HoldPath is the hook of every other container. It waits for the drain, unless that container is restarting alone. Its query has the container's name, and may have a shortest wait and a gap after the drain, as in "?container=web&sleep=10s&gap=5s".
	HoldPath = "/prestop/hold"
	// AppHookPath is a hook for the app that always starts the drain.
	AppHookPath = "/prestop/app"
	// LivePath follows --liveness, and always passes during termination.
	LivePath = "/livez"
	// ReadyPath follows --readiness, and fails during termination. The admin port also answers gRPC health checks, for the services "liveness" and "readiness".
	ReadyPath = "/readyz"
	// PingPath passes unless the relay is stuck.
	PingPath = "/ping"
	// StatusPath gives the phase, the deadline, the state of capture and what a drain is waiting for, as JSON. A wrapped app finds its URL in SHUTDOWNPROXY_STATUS_URL.
	StatusPath = "/status"
	// MetricsPath gives the metrics.
	MetricsPath = "/metrics"
	// RestartsPath tells the node agent of containers that restart alone.
	RestartsPath = "/restarts"
)

// TokenHeader is the header in which a hook sends the value of --hook-token.
const TokenHeader = "X-Shutdown-Token"
