package config

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// Hold is the query of a hook on HoldPath.
type Hold struct {
	Container string
	// Sleep is the least time for which the hook waits, whatever else happens.
	Sleep time.Duration
	// Gap is how long the container stays after the drain.
	Gap time.Duration
}

var containerName = lazy.Regexp(`^[a-z0-9-]{0,63}$`)

// Target returns the hook's path with its query.
func (h Hold) Target() string {
	target := HoldPath + "?container=" + url.QueryEscape(h.Container)
	if h.Sleep > 0 {
		target += fmt.Sprintf("&sleep=%.0fs", h.Sleep.Seconds())
	}
	if h.Gap > 0 {
		target += fmt.Sprintf("&gap=%.0fs", h.Gap.Seconds())
	}
	return target
}

// ParseHold reads a query. With an error it still returns the parts that are valid, since a hook that returned at once would hold nothing.
func ParseHold(query string) (h Hold, err error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		err = errors.New("its query cannot be read; write it as container=NAME&sleep=5s&gap=0s")
	}
	if h.Container = values.Get("container"); !containerName().MatchString(h.Container) {
		h.Container, err = "", errors.New("its container is not a container's name")
	}
	read := func(name string) time.Duration {
		d, fault := Duration(values.Get(name))
		if fault != nil && values.Has(name) {
			err = fmt.Errorf("its %s: %w", name, fault)
		}
		return d
	}
	h.Sleep, h.Gap = read("sleep"), read("gap")
	return h, err
}
