package manifest

import (
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// Container is one of a pod's containers.
type Container struct {
	*yamldoc.Value
	Native bool // an init container that keeps running
}

// Name is empty where Knative has yet to give one.
func (c Container) Name() string { return c.Get("name").Text() }

// String names the container in a message. Knative's may have no name.
func (c Container) String() string {
	if c.Name() == "" {
		return "the container"
	}
	return "container " + c.Name()
}

// Is reports whether both are the same container.
func (c Container) Is(other Container) bool { return c.Value == other.Value }

// DeclaredPort is an entry of a container's ports.
type DeclaredPort struct {
	*yamldoc.Value
	Name   string
	Number int
}

// IsTCP judges a port of a container, a Service or a policy.
func IsTCP(port *yamldoc.Value) bool {
	protocol := port.Get("protocol").Text()
	return protocol == "" || strings.EqualFold(protocol, "TCP")
}

// Ports returns the TCP ports that the container declares.
func (c Container) Ports() []DeclaredPort {
	var ports []DeclaredPort
	for _, v := range c.Get("ports").Items() {
		if IsTCP(v) {
			ports = append(ports, DeclaredPort{v, v.Get("name").Text(), v.Get("containerPort").IntOr(0)})
		}
	}
	return ports
}

// Declared returns the entry for a TCP port, or nil.
func (c Container) Declared(number int) *yamldoc.Value {
	return first(c.Ports(), func(port DeclaredPort) bool { return port.Number == number }).Value
}

// PortNumber resolves a number, or a name of this container's; 0 if it is neither.
func (c Container) PortNumber(port *yamldoc.Value) int {
	if number, ok := port.Int(); ok || !port.Exists() {
		return number
	}
	return first(c.Ports(), func(declared DeclaredPort) bool { return declared.Name != "" && declared.Name == port.Text() }).Number
}

// Handler is how a probe or a hook reaches a port.
type Handler struct {
	*yamldoc.Value
	Kind string // one of networkHandlers
	Port int    // 0 for a name that the container does not declare
}

var networkHandlers = []string{"httpGet", "tcpSocket", "grpc"}

// Handler returns false for no probe or hook, and for one that does not call this pod.
func (c Container) Handler(keys ...string) (Handler, bool) {
	for _, kind := range networkHandlers {
		if v := c.Get(keys...).Get(kind); v.Kind() == yamldoc.KindMap && v.Get("host").Text() == "" {
			return Handler{v, kind, c.PortNumber(v.Get("port"))}, true
		}
	}
	return Handler{}, false
}

// PreStop returns the hook, if it calls this pod.
func (c Container) PreStop() (Handler, bool) { return c.Handler("lifecycle", "preStop") }

// Handlers returns the container's probes and hooks by the name of their field.
func (c Container) Handlers(yield func(string, Handler) bool) {
	for _, keys := range [][]string{{StartupKey}, {LivenessKey}, {ReadinessKey}, {"lifecycle", "postStart"}, {"lifecycle", "preStop"}} {
		if h, ok := c.Handler(keys...); ok && !yield(keys[len(keys)-1], h) {
			return
		}
	}
}

// probeDefaults are what the API server fills into newer fields. They mean what their absence did.
var probeDefaults = map[string]string{"protocol": "HTTP1", "mode": "Plaintext"}

// Portable reports whether shutdownproxy can probe as the handler does. It cannot honour a field that it does not know.
func (h Handler) Portable() bool {
	return !slices.ContainsFunc(h.Keys(), func(key string) bool {
		isDefault := probeDefaults[key] != "" && h.Get(key).Text() == probeDefaults[key]
		return h.Get(key).Exists() && !isDefault && !slices.Contains([]string{"port", "path", "scheme", "httpHeaders", "service", "host"}, key)
	})
}

// Target is the path with its query, and the leading slash that the kubelet supplies.
func (h Handler) Target() string { return "/" + strings.TrimPrefix(h.Get("path").Text(), "/") }

// Path is the target without its query.
func (h Handler) Path() string {
	path, _, _ := strings.Cut(h.Target(), "?")
	return path
}

// IsHook reports whether the path is one of shutdownproxy's hooks.
func (h Handler) IsHook() bool {
	return slices.Contains([]string{config.HookPath, config.HoldPath, config.AppHookPath}, h.Path())
}

// Header returns a header's value, or nil.
func (h Handler) Header(name string) *yamldoc.Value {
	return first(h.Get("httpHeaders").Items(), func(header *yamldoc.Value) bool { return strings.EqualFold(header.Get("name").Text(), name) }).Get("value")
}

// Texts returns the text of each item.
func Texts(list *yamldoc.Value) (all []string) {
	for _, item := range list.Items() {
		all = append(all, item.Text())
	}
	return all
}

// Named returns the index of the last item with a name, which is the one that counts in env; -1 if none.
func Named(list *yamldoc.Value, name string) int {
	for i, item := range slices.Backward(list.Items()) {
		if item.Get("name").Text() == name {
			return i
		}
	}
	return -1
}

// Env returns the entry for a variable, or nil.
func (c Container) Env(name string) *yamldoc.Value {
	if i := Named(c.Get("env"), name); i >= 0 {
		return c.Get("env").Items()[i]
	}
	return nil
}

// VariableReference matches what the kubelet expands.
var VariableReference = lazy.Regexp(`\$\$|\$\([^)]*\)`)

// expand substitutes $(NAME) as the kubelet does. It returns false if the
// result depends on something outside the manifest, such as a Secret.
func (c Container) expand(text string) (string, bool) {
	known := true
	return VariableReference().ReplaceAllStringFunc(text, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		value := c.Env(reference[len("$(") : len(reference)-len(")")]).Get("value")
		known = known && value.Exists() && !strings.Contains(value.Text(), "$")
		return value.Text()
	}), known
}
