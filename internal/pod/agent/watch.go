package agent

import (
	"slices"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch"
)

// watches are the parts of an agent that read the socket table.
type watches struct {
	// own is told of each connection that the relay or a probe makes to the app.
	own watch.Own
	// watch is for --watch, and bypass for a relayed app's own ports. Either may be nil.
	watch, bypass *watch.Watch
	// allTraffic is every source as one, or nil.
	allTraffic drain.Traffic
}

// combineTraffic puts the watches beside the relay or Envoy. It is nil if there is none of these.
func (a *agent) combineTraffic() (traffic drain.Traffic) {
	if a.traffic != nil {
		traffic = a.traffic
	}
	add := func(settings watch.Config) *watch.Watch {
		settings.Own, settings.Log = &a.own, a.log
		settings.Meter = drain.OpaqueMeter{Quiet: a.Timing.Quiet, Knative: a.Timing.Knative && !settings.Secondary}
		added := watch.New(settings)
		if traffic == nil {
			traffic = added
		} else {
			traffic = added.Beside(traffic)
		}
		return added
	}
	bypass, asked := watch.Config{Secondary: true}, watch.Config{}
	for _, route := range a.Ports {
		// The table is searched by port, so an app on the relay's own port number, at another address, cannot be told from it.
		if route.Upstream.Port != a.Admin.Port && !a.relaysPort(route.Upstream.Port) {
			bypass.Ports = append(bypass.Ports, uint16(route.Upstream.Port))
		}
		bypass.Relay = append(bypass.Relay, uint16(route.Listen.Port))
	}
	if len(bypass.Ports) > 0 {
		a.bypass = add(bypass)
	}
	for _, port := range slices.Concat(a.Capture, a.Watch) {
		asked.Ports = append(asked.Ports, uint16(port))
	}
	if len(a.Watch) == 0 {
		asked.Captured = func() bool { return a.captured.rules() == drain.CaptureInstalled }
	}
	if len(asked.Ports) > 0 {
		a.watch = add(asked)
	}
	return traffic
}

func (a *agent) relaysPort(port int) bool {
	return slices.ContainsFunc(a.Ports, func(route config.Route) bool { return route.Listen.Port == port })
}

// watchedPresence tells whether the app is there with no connection to it. It is nil where the app needs a TCP check.
func (a *agent) watchedPresence() func() drain.Presence {
	if a.watch == nil || len(a.Ports) > 0 || a.watch.Blind() {
		return nil
	}
	return a.watch.Presence
}

func (w *watches) stopWatches() {
	for _, each := range []*watch.Watch{w.watch, w.bypass} {
		if each != nil {
			each.Stop()
		}
	}
}
