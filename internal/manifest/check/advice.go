package check

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// Protection says what keeps a workload's pods serving while they stop.
type Protection struct {
	Object string `json:"object"`
	// By is relay, watch, envoy, wait, sleep, hook or none.
	By string `json:"by"`
}

func (k *checker) protection() string {
	switch {
	case k.wired == nil:
	case k.wired.Flags.Has("envoy-admin"):
		return "envoy"
	case k.wired.Flags.Has("watch") && len(k.wired.Flags.Config.Watch) == 0 && !k.wired.Flags.Has("listen"):
		return "watch" // of ports that the manifest does not show
	case len(k.wired.Routes) > 0:
		return "relay"
	case k.wired.Flags.Has("watch"):
		return "watch"
	default:
		return "wait"
	}
	switch containers := k.Containers(); {
	case slices.ContainsFunc(containers, manifest.Container.PreStopActs):
		return "hook"
	case slices.ContainsFunc(containers, func(c manifest.Container) bool { return c.PreStopSleep() > 0 }):
		return "sleep"
	}
	return "none"
}

func (k *checker) adviseOnSleep() {
	for _, c := range k.RegularContainers() {
		if sleep := c.PreStopSleep(); sleep > 0 && !c.PreStopActs() && len(k.Services) > 0 {
			k.notes = append(k.notes, Finding{k.At(c.Get("lifecycle", "preStop")), "sleep",
				fmt.Sprintf("this sleep ends after %g s whether or not requests are still arriving or in flight", sleep.Seconds()),
				"Run shutdownproxy inject, which puts a drain of at least that length in its place."})
		}
	}
}

// adviseOnLoopback passes over a source that is stated, or that forwarded addresses explain. Knative's apps never saw another.
func (k *checker) adviseOnLoopback() {
	flags := k.wired.Flags
	if k.protection() == "relay" && flags.Absent("source") && !flags.Config.ForwardedFor && !flags.Config.ProxyProtocol && !k.Knative {
		k.notes = append(k.notes, Finding{k.flagAt("source"), "loopback",
			"the app sees every client as loopback, which some apps trust", "Add --source=pod or, if it gives loopback no special trust, --source=loopback."})
	}
}
