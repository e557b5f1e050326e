package manifest

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

var (
	shell      = regexp.MustCompile(`^(ba|a|da|z|k)?sh$`)
	shellFlags = regexp.MustCompile(`^(-[a-z]+|pipefail)$`)
	comment    = regexp.MustCompile(`(?m)(^|\s)#.*$`)
	separator  = regexp.MustCompile(`;|\n|&&|\|\|`)
	variable   = regexp.MustCompile(`^\$\{?(\w+)\}?([smhd]?)$`)
)

// PreStopSleep is how long the container's preStop hook is known to wait.
func (c Container) PreStopSleep() time.Duration {
	wait, _ := c.readPreStop()
	return wait
}

// PreStopActs reports whether the container has a preStop hook that does anything but wait.
func (c Container) PreStopActs() bool {
	_, acts := c.readPreStop()
	return acts
}

func (c Container) readPreStop() (wait time.Duration, acts bool) {
	hook := c.Get("lifecycle", "preStop")
	if sleep := hook.Get("sleep"); sleep.Exists() || hook.Len() == 0 {
		return time.Duration(sleep.Get("seconds").IntOr(0)) * time.Second, false
	}
	words := unwrapped(Texts(hook.Get("exec", "command")))
	if len(words) == 0 {
		return 0, true
	}
	if !shell.MatchString(path.Base(words[0])) {
		return c.readCommand(words)
	}
	flags := slices.IndexFunc(words[1:], func(word string) bool { return !shellFlags.MatchString(word) && word != "--" })
	if flags < 1 || !slices.ContainsFunc(words[1:1+flags], func(flag string) bool { return strings.Contains(flag, "c") }) {
		return 0, true
	}
	for _, line := range separator.Split(comment.ReplaceAllString(words[1+flags], ""), -1) {
		more, works := c.readCommand(unwrapped(strings.Fields(line)))
		wait, acts = wait+more, acts || works
	}
	return wait, acts
}

// unwrapped drops the words that only run the next.
func unwrapped(words []string) []string {
	for len(words) > 0 && slices.Contains([]string{"exec", "env", "busybox"}, path.Base(words[0])) {
		words = words[1:]
	}
	return words
}

// readCommand takes anything that it does not understand for work.
func (c Container) readCommand(words []string) (wait time.Duration, acts bool) {
	if len(words) == 0 {
		return 0, false
	}
	switch path.Base(words[0]) {
	case "sleep":
	case "true", ":", "set", "exit", "echo":
		// A hook's output goes nowhere, unless it is sent somewhere.
		return 0, strings.ContainsAny(strings.Join(words, " "), "<>|&`(")
	default:
		return 0, true
	}
	for _, word := range words[1:] {
		word = strings.Trim(word, `"'`)
		if match := variable.FindStringSubmatch(word); match != nil {
			word = c.Env(match[1]).Get("value").Text() + match[2]
		}
		d, err := config.Duration(word)
		wait, acts = wait+d, acts || err != nil
	}
	return wait, acts
}
