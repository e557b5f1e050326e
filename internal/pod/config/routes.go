package config

// The paths of the admin port. Manifests name them, so they cannot change.
const (
	// HookPath is for the sidecar's own preStop hook, and HoldPath for that of any other container.
	// AppHookPath is for one whose hook always starts a drain, even when it restarts alone.
	HookPath    = "/prestop"
	AppHookPath = "/prestop/app"
	HoldPath    = "/prestop/hold"
	LivePath    = "/livez"
	ReadyPath   = "/readyz"
	PingPath    = "/ping"
	StatusPath  = "/status"
	MetricsPath = "/metrics"
	// RestartsPath is where the node agent hears of containers that restart alone.
	RestartsPath = "/restarts"
)

// TokenHeader is the header in which a hook sends the value of --hook-token.
const TokenHeader = "X-Shutdown-Token"
