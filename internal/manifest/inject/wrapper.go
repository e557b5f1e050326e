package inject

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
)

// planWrapper keeps for the app what it had as the container's first process.
func (p *planner) planWrapper() error {
	if !p.wraps() {
		return nil
	}
	app := p.app
	if hasCommand := app.Get("command").Len() > 0; !hasCommand && len(p.options.Command) == 0 {
		return refuse(p.w.At(app.Value), fmt.Sprintf("%s has no command, and a wrapper cannot know the image's entrypoint", app),
			"Look it up: docker inspect --format '{{json .Config.Entrypoint}} {{json .Config.Cmd}}' "+app.Get("image").Text(),
			"Give the entrypoint, and its Cmd too if the container has no args, one word per flag: --command node --command server.js")
	} else if hasCommand && len(p.options.Command) > 0 {
		p.note(app.Get("command"), "%s has a command of its own, which is used instead of --command", app)
	}
	p.plan.Binary, p.plan.Entrypoint = p.options.Binary, p.options.Command
	if file := app.Get("terminationMessagePath").Text(); file != "" && file != "/dev/termination-log" {
		p.flag("termination-log", file)
	}
	// That is Knative's default.
	if policy := app.Get("terminationMessagePolicy").Text(); policy == "FallbackToLogsOnError" || policy == "" && p.w.Knative {
		p.flag("fallback-to-logs", true)
	}
	if len(p.plan.Relays) > 0 && !p.w.Knative {
		p.flag("keep-port", true)
	}
	p.planStopSignal()
	if p.w.Knative && p.plan.Binary == "" {
		p.note(app.Value, "Knative must have kubernetes.podspec-init-containers enabled; or add the binary to the app's image and give --binary")
	}
	// Adding a request would change where its pods fit, and override the installation's default.
	if request, _ := manifest.Resources(app.Value, "cpu"); p.w.Knative && request == 0 && app.Get(manifest.LivenessKey).Len() > 0 {
		p.note(app.Value, "it requests no CPU, so on a busy node its liveness probe can time out; request 100m or more")
	}
	return nil
}

// imageSignals are the STOPSIGNALs of well-known images, other than TERM, INT and QUIT, which a wrapper always takes for a stop.
var imageSignals = map[string]string{"httpd": "SIGWINCH", "haproxy": "SIGUSR1"}

// planStopSignal makes the signal that the kubelet sends start the drain, where it would otherwise be passed on at once.
func (p *planner) planStopSignal() {
	image, _, _ := strings.Cut(path.Base(strings.Split(p.app.Get("image").Text(), "@")[0]), ":")
	signal := imageSignals[image]
	words := slices.Concat(manifest.Texts(p.app.Get("command")), p.options.Command, manifest.Texts(p.app.Get("args")))
	if slices.Contains(words, "apache2-foreground") || slices.Contains(words, "httpd-foreground") {
		signal = imageSignals["httpd"]
	}
	if signal = cmp.Or(p.app.Get("lifecycle", "stopSignal").Text(), signal); signal != "" {
		p.flag("stop-signal", signal)
	} else if !p.given.Has("stop-signal") {
		p.note(p.app.Get("image"), "if this image has a STOPSIGNAL other than TERM, INT or QUIT, give it as -- --stop-signal, or there will be no drain")
	}
}
