package agent

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/supervise"
)

func (a *agent) runSidecar(ctx context.Context) (int, error) {
	container := supervise.NewAppContainer(ctx, supervise.AppContainerConfig{
		Name: a.AppContainer, Port: a.appsOwnPort(), Address: a.PresenceAddress(), Listening: a.watchedPresence(),
		Signals: supervise.Signals{Stop: a.StopSignal, Dump: a.DumpSignal}, Log: a.log,
		FromPod: a.Source == config.SourcePod, Phase: func() drain.Phase { return a.lifecycle.Status().Phase }, OnChange: a.wake,
	})
	a.supervise(container)
	ignore := func(syscall.Signal) {}
	return a.serve(ctx, container.Run, func(ctx context.Context) { a.handleSignals(ctx, ignore, ignore) })
}

// appsOwnPort is the port by which the app is judged, or 0. Any other port may be another container's.
func (a *agent) appsOwnPort() uint16 {
	address := a.PresenceAddress()
	if a.LivenessProbe != nil {
		address = a.LivenessProbe.Address()
	} else if address == "" && len(a.Watch) == 1 {
		return uint16(a.Watch[0])
	}
	parsed, _ := config.ParseAddress(address)
	return uint16(parsed.Port)
}

func (a *agent) runChild(ctx context.Context, command []string) (int, error) {
	child, err := supervise.StartChild(command, a.childEnvironment(), supervise.Signals{Stop: a.StopSignal, Dump: a.DumpSignal}, a.log)
	if failure, ok := errors.AsType[*supervise.StartError](err); ok {
		return failure.ExitCode, failure
	}
	a.supervise(child)
	code, err := a.serve(ctx, child.WatchPermission,
		func(ctx context.Context) { a.handleSignals(ctx, child.PreferStopSignal, child.Forward) },
		func(ctx context.Context) {
			select {
			case <-child.Exited():
				a.lifecycle.Terminate(drain.TriggerAppExit)
			case <-ctx.Done():
			}
		})
	return cmp.Or(code, child.Close()), err
}

func (a *agent) childEnvironment() []string {
	admin := a.Admin
	if ip, err := netip.ParseAddr(admin.Host); admin.Host == "" || err == nil && ip.IsUnspecified() {
		admin.Host = config.Loopback
	}
	environment := withVariable(os.Environ(), config.StatusURLVariable, "http://"+admin.String()+config.StatusPath)
	if a.App != nil && !a.KeepPort {
		environment = withVariable(environment, "PORT", strconv.Itoa(a.App.Port))
	}
	return environment
}

// withVariable removes an earlier value, since programs differ on which of two they take.
func withVariable(environment []string, name, value string) []string {
	environment = slices.DeleteFunc(environment, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
	return append(environment, name+"="+value)
}
