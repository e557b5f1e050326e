package manifest

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// A hook is replaced only if it is certainly a sleep, so only the plainest spellings are understood.
// A command with a quote, a variable, a comment or a redirection matches none of these, and counts as work.
var (
	shell       = lazy.Regexp(`^(ba|a|da)?sh$`)
	shellFlags  = lazy.Regexp(`^-[eux]*c[eux]*$`)
	firstSleep  = lazy.Regexp(`^\s*(?:exec +)?(?:(?:/usr)?/bin/)?sleep +(\S+?)[ \t]*(?:$|;|\n|&&)`)
	sleepLength = lazy.Regexp(`^\d{1,6}(\.\d+)?[smh]?$`)
)

// PreStopSleep is the length of the sleep with which the container's preStop hook begins.
func (c Container) PreStopSleep() time.Duration {
	sleep, _ := c.readPreStop()
	return sleep
}

// PreStopWorks reports whether the container has a preStop hook that may do anything but sleep.
func (c Container) PreStopWorks() bool {
	_, works := c.readPreStop()
	return works
}

func (c Container) readPreStop() (sleep time.Duration, works bool) {
	hook := c.Get("lifecycle", "preStop")
	if action := hook.Get("sleep"); action.Exists() || hook.Len() == 0 {
		return time.Duration(max(action.Get("seconds").IntOr(0), 0)) * time.Second, hook.Len() > 1
	}
	var length, rest string
	switch words := Texts(hook.Get("exec", "command")); {
	case len(words) == 2 && isSystemProgram(words[0]) && path.Base(words[0]) == "sleep":
		length = words[1]
	case len(words) == 3 && isSystemProgram(words[0]) && shell().MatchString(path.Base(words[0])) && shellFlags().MatchString(words[1]):
		if match := firstSleep().FindStringSubmatch(words[2]); match != nil {
			length, rest = match[1], words[2][len(match[0]):]
		}
	}
	sleep, err := config.Duration(length)
	if err != nil || !sleepLength().MatchString(length) {
		return 0, true
	}
	return sleep, strings.TrimSpace(rest) != "" || hook.Len() > 1
}

// isSystemProgram is false for a program of the app's own, which may do anything whatever its name.
func isSystemProgram(name string) bool {
	return slices.Contains([]string{".", "/", "/bin", "/usr/bin"}, path.Dir(name)) && !strings.HasPrefix(name, ".")
}

// Hold returns what the container's hook asks of the sidecar, if it calls [config.HoldPath].
func (c Container) Hold() (hold config.Hold, ok bool, err error) {
	h, _ := c.PreStop()
	path, query, _ := strings.Cut(h.Target(), "?")
	if path != config.HoldPath {
		return hold, false, nil
	}
	hold, err = config.ParseHold(query)
	return hold, true, err
}
