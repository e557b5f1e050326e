package manifest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// Setting is one value of a flag.
type Setting struct {
	Text string
	At   *yamldoc.Value
	// Known is false if the value comes from outside the manifest, or is not valid.
	Known bool
}

// Flags is the flags that a container gives shutdownproxy, and where it gives them.
type Flags struct {
	// Config has the values that are known.
	Config *config.Config
	values map[string]Setting
	// partial means that the image or an envFrom may set further flags.
	partial bool
	Faults  []Setting // with the cause as their text
	// Rest is what follows the flags: the app's command.
	Rest []*yamldoc.Value
}

// ParseFlags reads a container's arguments, then its environment.
func ParseFlags(c Container, args []*yamldoc.Value, sidecar bool) Flags {
	f := Flags{Config: config.New(sidecar), values: map[string]Setting{}, partial: c.Get("envFrom").Len() > 0}
	for ; len(args) > 0 && args[0].Text() != "--" && strings.HasPrefix(args[0].Text(), "-"); args = args[1:] {
		at := args[0]
		name, value, hasValue := strings.Cut(strings.TrimPrefix(at.Text(), "--"), "=")
		flag := f.Config.Lookup(name)
		switch {
		case flag == nil:
			f.Faults = append(f.Faults, Setting{Text: unknownFlag(name), At: at})
			// Pass over its value, if it seems to have one.
			if !hasValue && len(args) > 1 && !strings.HasPrefix(args[1].Text(), "-") {
				args = args[1:]
			}
			continue
		case hasValue:
		case flag.IsSwitch():
			value = "true"
		case len(args) == 1:
			f.Faults = append(f.Faults, Setting{Text: "--" + name + " has no value", At: at})
			continue
		default:
			args = args[1:]
			value = args[0].Text()
		}
		value, known := c.expand(value)
		f.store(flag, Setting{value, at, known})
	}
	if f.Rest = args; len(args) > 0 && args[0].Text() == "--" {
		f.Rest = args[1:]
	}
	for _, flag := range f.Config.Flags {
		variable := c.Env(config.Variable(flag.Name))
		switch text, known := c.expand(variable.Get("value").Text()); {
		case f.Has(flag.Name):
		case variable.Get("valueFrom").Exists() || !known:
			f.store(flag, Setting{At: variable})
		default:
			for _, value := range flag.Values(text) {
				f.store(flag, Setting{value, variable.Get("value"), true})
			}
		}
	}
	return f
}

func unknownFlag(name string) string {
	if flag, _, spaced := strings.Cut(name, " "); spaced {
		return fmt.Sprintf("--%s and its value are one argument, with a space between", flag)
	}
	return fmt.Sprintf("there is no flag --%s", strings.TrimLeft(name, "-"))
}

// store leaves a bad value out of its message, since it may hold a secret.
func (f *Flags) store(flag *config.Flag, s Setting) {
	if s.Known {
		if err := flag.Set(s.Text); err != nil {
			f.Faults, s.Known = append(f.Faults, Setting{Text: fmt.Sprintf("--%s: %v", flag.Name, errors.Unwrap(err)), At: s.At}), false
		}
	}
	s.Known = s.Known && (!flag.Repeatable || !f.Has(flag.Name) || f.Get(flag.Name).Known)
	f.values[flag.Name] = s
}

// Has reports whether the container sets a flag.
func (f Flags) Has(name string) bool { return f.values[name].At != nil }

// Get returns a flag's last value. An unset flag is known to be "" unless the set is partial.
func (f Flags) Get(name string) Setting {
	if f.Has(name) {
		return f.values[name]
	}
	return Setting{Known: !f.partial}
}

// Absent reports whether a flag is certainly not set.
func (f Flags) Absent(name string) bool { return !f.Has(name) && !f.partial }
