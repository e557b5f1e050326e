package inject

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

const makeNative = "move it to initContainers with restartPolicy: Always"

// neighbours are the containers that the kubelet stops at the same time as the app.
func (in *injection) neighbours() []manifest.Container {
	return slices.DeleteFunc(in.RegularContainers(), func(c manifest.Container) bool { return c.Value == in.app.Value })
}

// mustOutlastDrain picks a neighbour that was given a sleep or may serve a Service, unless its hook does work.
func (in *injection) mustOutlastDrain(c manifest.Container) bool {
	return !c.PreStopActs() && (c.PreStopSleep() > 0 || slices.ContainsFunc(in.servers, func(possible []manifest.Container) bool {
		settled := in.options.Container != "" && in.app.Among(possible)
		return c.Among(possible) && !settled
	}))
}

// shortestSleep is that of the container which had most of the grace period left to stop in, of those that the drain delays.
func (in *injection) shortestSleep() int {
	shortest := in.app.PreStopSleep()
	for _, c := range in.neighbours() {
		if in.mustOutlastDrain(c) {
			shortest = min(shortest, c.PreStopSleep())
		}
	}
	return wholeSeconds(shortest)
}

// boundByNeighbours ends the drain with a sleep that cannot be lengthened, since it is part of a hook that does work.
func (in *injection) boundByNeighbours(wait, kept int) {
	for _, c := range in.neighbours() {
		sleep := wholeSeconds(c.PreStopSleep())
		if bound := max(wait, sleep-kept); c.PreStopActs() && sleep > 0 && bound+1 < in.drain && !in.extra.Has("max-wait") {
			in.drain = bound + 1
			in.flag("max-wait", seconds(bound))
			in.note(c.Get("lifecycle", "preStop"), "%s stops after this hook's %d s, so the drain ends at %d s; for a full one, %s, or give -- --max-wait", c, sleep, bound, makeNative)
		}
	}
}

// holdNeighbours keeps the app from serving on without, say, the php-fpm behind it. They get a sleep up to the latest
// moment of the app's signal, not a hook on the sidecar, with which a restart of one of them alone would drain the app.
func (in *injection) holdNeighbours(latest, grace int) {
	for _, c := range in.neighbours() {
		if !in.mustOutlastDrain(c) {
			if !c.IsMeshProxy() {
				in.note(c.Value, "%s is not held back, and can stop while %s still serves; if requests need it, %s", c, in.app, makeNative)
			}
			continue
		}
		// One that slept longer than the app still outlasts it by as much.
		length := min(latest+max(wholeSeconds(c.PreStopSleep()-in.app.PreStopSleep()), 0), grace)
		hook, at := c.Get("lifecycle", "preStop"), location("spec/containers").child(c.Name()).child("lifecycle")
		in.note(c.Value, "%s now sleeps %d s whenever it is stopped, to outlast the longest drain of %s; for a quicker stop, %s", c, length, in.app, makeNative)
		in.journal.ensure(at, yamldoc.Map())
		in.journal.setHook(at.child("preStop"), in.Spelling(hook), sleepLike(hook, length))
	}
}

// sleepLike uses the program that a hook already ran, which the image is known to have, or else the kubelet's own sleep.
func sleepLike(hook *yamldoc.Value, length int) *yamldoc.Value {
	words := manifest.Texts(hook.Get("exec", "command"))
	for i, word := range words {
		switch {
		case path.Base(word) == "sleep":
			words = append(words[:i+1], strconv.Itoa(length))
		case strings.HasSuffix(word, "sh"):
			words = append(words[:i+1], "-c", "sleep "+strconv.Itoa(length))
		default:
			continue
		}
		return yamldoc.Map().Set("exec", yamldoc.Map().Set("command", yamldoc.Strings(words...)))
	}
	return yamldoc.Map().Set("sleep", yamldoc.Map().Set("seconds", yamldoc.Int(length)))
}
