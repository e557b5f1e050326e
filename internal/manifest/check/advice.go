package check

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// Protection says what keeps a workload's pods serving while they stop.
type Protection struct {
	Object string `json:"object"`
	// By is capture, relay, watch, envoy, wait, controller, sleep, hook or none.
	By string `json:"by"`
}

func (k *checker) protection() string {
	switch {
	case k.program == nil && k.controllerInjects():
		return "controller"
	case k.program == nil:
	case k.program.Flags.Has("capture"):
		return "capture"
	case k.program.Flags.Has("envoy-admin"):
		return "envoy"
	case k.program.Flags.Has("watch") && len(k.program.Flags.Config.Watch) == 0 && !k.program.Flags.Has("listen"):
		return "watch" // of ports that the manifest does not show
	case len(k.program.Routes) > 0:
		return "relay"
	case k.program.Flags.Has("watch"):
		return "watch"
	default:
		return "wait"
	}
	switch containers := k.Containers(); {
	case slices.ContainsFunc(containers, manifest.Container.PreStopWorks):
		return "hook"
	case slices.ContainsFunc(containers, func(c manifest.Container) bool { return c.PreStopSleep() > 0 }):
		return "sleep"
	}
	return "none"
}

// controllerInjects reports whether the webhook will add shutdownproxy to the pods as they are made.
func (k *checker) controllerInjects() bool {
	asked, declined := k.AsksForInjection()
	return k.LabelOfNamespace(manifest.NamespaceLabel).Text() == "enabled" && !k.Knative && k.Windows() == nil && (asked || !declined && !k.RunsToCompletion())
}

func (k *checker) adviseOnSleep() {
	for _, c := range k.RegularContainers() {
		if sleep := min(c.PreStopSleep().Seconds(), float64(k.Grace())); sleep > 0 && !c.PreStopWorks() && len(k.Services) > 0 {
			k.notes = append(k.notes, Finding{k.At(c.Get("lifecycle", "preStop")), "sleep",
				fmt.Sprintf("this sleep ends after %g s whether or not requests are still arriving or in flight", sleep),
				"Run shutdownproxy inject, which puts a drain of at least that length in its place."})
		}
	}
}
