package manifest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// FlagValue is one value of a flag.
type FlagValue struct {
	Text string
	At   *yamldoc.Value
	// Known is false if the value comes from outside the manifest, or is not valid.
	Known bool
}

// Flags is the flags that a container gives shutdownproxy, and where it gives them.
type Flags struct {
	// Config has the values that are known.
	Config *config.Config
	values map[string]FlagValue
	// partial means that there may be further flags: in the image, in an envFrom, or after one that cannot be read.
	partial bool
	Faults  []FlagValue // with the cause as their text
	// Rest is what follows the flags: the app's command.
	Rest []*yamldoc.Value
}

// ParseFlags reads a container's arguments with the program's own parser, and then its environment.
func ParseFlags(c Container, args []*yamldoc.Value, sidecar bool) Flags {
	f := Flags{Config: config.New(sidecar), values: map[string]FlagValue{}, partial: c.Get("envFrom").Len() > 0}
	parser := pflag.NewFlagSet("", pflag.ContinueOnError)
	parser.SetOutput(io.Discard)
	parser.SetInterspersed(false)
	f.Config.Bind(parser)
	// The parser does not say where it is, so next follows it.
	next := 0
	err := parser.ParseAll(Texts(yamldoc.List(args...)), func(flag *pflag.Flag, value string) error {
		at := args[next]
		if next++; flag.NoOptDefVal == "" && !strings.Contains(at.Text(), "=") {
			next++
		}
		value, known := c.expand(value)
		f.store(f.Config.Lookup(flag.Name), FlagValue{value, at, known})
		return nil
	})
	if err != nil {
		at := args[min(next, len(args)-1)]
		f.Faults, f.partial = append(f.Faults, FlagValue{Text: explainFlag(at.Text(), err), At: at}), true
	} else {
		f.Rest = args[len(args)-parser.NArg():]
	}
	if c.Get("env").Len() > 0 {
		f.readEnvironment(c)
	}
	return f
}

func (f *Flags) readEnvironment(c Container) {
	for _, flag := range f.Config.Flags {
		variable := c.Env(config.Variable(flag.Name))
		switch text, known := c.expand(variable.Get("value").Text()); {
		case f.Has(flag.Name):
		case variable.Get("valueFrom").Exists() || !known:
			f.store(flag, FlagValue{At: variable})
		default:
			for _, value := range flag.Values(text) {
				f.store(flag, FlagValue{value, variable.Get("value"), true})
			}
		}
	}
}

// explainFlag leaves out the flag's value, which the parser's own message may quote.
func explainFlag(word string, err error) string {
	name, _, _ := strings.Cut(word, "=")
	if _, missing := errors.AsType[*pflag.ValueRequiredError](err); missing {
		return name + " has no value"
	}
	if flag, _, spaced := strings.Cut(name, " "); spaced {
		return flag + " and its value are one argument, with a space between"
	}
	return "there is no flag " + name
}

// store leaves a bad value out of its message, since it may hold a secret.
func (f *Flags) store(flag *config.Flag, s FlagValue) {
	if s.Known {
		if err := flag.Set(s.Text); err != nil {
			f.Faults, s.Known = append(f.Faults, FlagValue{Text: fmt.Sprintf("--%s: %v", flag.Name, errors.Unwrap(err)), At: s.At}), false
		}
	}
	s.Known = s.Known && (!flag.Repeatable || !f.Has(flag.Name) || f.Get(flag.Name).Known)
	f.values[flag.Name] = s
}

// Resolve plans as shutdownproxy would in one of the workload's pods, given the value of PORT.
func (f Flags) Resolve(w *Workload, port string) (*config.Plan, []*config.Error) {
	environment := map[string]string{"PORT": port}
	if w.Knative {
		environment["K_SERVICE"], environment["K_REVISION"] = "set", "set"
	}
	return f.Config.Resolve(func(name string) string { return environment[name] })
}

// Has reports whether the container sets a flag.
func (f Flags) Has(name string) bool { return f.values[name].At != nil }

// Get returns a flag's last value. An unset flag is known to be "" unless the set is partial.
func (f Flags) Get(name string) FlagValue {
	if f.Has(name) {
		return f.values[name]
	}
	return FlagValue{Known: !f.partial}
}

// Absent reports whether a flag is certainly not set.
func (f Flags) Absent(name string) bool { return !f.Has(name) && !f.partial }
