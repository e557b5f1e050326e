package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

const (
	environmentPrefix = "SHUTDOWNPROXY_"
	// StatusURLVariable tells a child where to find /status.
	StatusURLVariable = environmentPrefix + "STATUS_URL"
)

// serviceVariable matches what the kubelet sets for a Service whose name starts with shutdownproxy.
var serviceVariable = lazy.Regexp(`_(SERVICE_HOST|SERVICE_PORT(_.*)?|PORT(_\d+_(TCP|UDP|SCTP).*)?)$`)

// Flag sets part of one Config. It is a pflag.Value.
type Flag struct {
	Name, Usage string
	// Words are the only values allowed, if there are any.
	Words []string
	// A Secret flag may hold a token or a query, so its value stays out of messages.
	Repeatable, Secret bool

	kind, text string
	given      bool
	parse      func(string) error
	config     *Config
}

func (c *Config) add(name, kind, byDefault, usage string, parse func(string) error) *Flag {
	if byDefault != "" {
		if err := parse(byDefault); err != nil {
			panic(err)
		}
	}
	flag := &Flag{Name: name, Usage: usage, kind: kind, text: byDefault, parse: parse, config: c}
	c.Flags = append(c.Flags, flag)
	return flag
}

func (c *Config) addList(name, kind, usage string, add func(string) error) *Flag {
	flag := c.add(name, kind, "", usage, add)
	flag.Repeatable = true
	return flag
}

func (c *Config) toggle(name, usage string, target *bool) {
	c.add(name, "bool", "false", usage, func(text string) (err error) {
		if *target, err = strconv.ParseBool(text); err != nil {
			return errors.New("not a boolean; give true or false")
		}
		return nil
	})
}

func (c *Config) words(name, byDefault, usage string, target *string, words ...string) {
	c.add(name, "WORD", byDefault, usage, func(text string) error {
		if *target = text; !slices.Contains(words, text) {
			return errors.New("unknown; give " + strings.Join(words, " or "))
		}
		return nil
	}).Words = words
}

func into[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(text)
		return err
	}
}

func intoPointer[T any](target **T, parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		*target = new(T)
		return into(*target, parse)(text)
	}
}

// Lookup returns nil if this command has no such flag.
func (c *Config) Lookup(name string) *Flag {
	if i := slices.IndexFunc(c.Flags, func(f *Flag) bool { return f.Name == name }); i >= 0 {
		return c.Flags[i]
	}
	return nil
}

// Bind adds the flags to a parser.
func (c *Config) Bind(parser *pflag.FlagSet) {
	for _, flag := range c.Flags {
		if bound := parser.VarPF(flag, flag.Name, "", flag.Usage); flag.kind == "bool" {
			bound.NoOptDefVal = "true"
		}
	}
}

// Args returns arguments that give the same Config again.
func (c *Config) Args() []string { return slices.Clone(c.args) }

// Type names the kind of value, for --help.
func (f *Flag) Type() string   { return f.kind }
func (f *Flag) String() string { return f.text }

// Set takes a value from the command line. Its error is an [*Error].
func (f *Flag) Set(text string) error { return f.setFrom("--"+f.Name, text) }

func (f *Flag) setFrom(source, text string) error {
	f.text, f.given, f.config.args = text, true, append(f.config.args, "--"+f.Name+"="+text)
	err := f.parse(text)
	if err == nil {
		return nil
	}
	if !f.Secret {
		source = fmt.Sprintf("%s %q", source, text)
	}
	return &Error{Flags: []string{f.Name}, Source: source, Err: err}
}

// Variable is the name of a flag in the environment.
func Variable(flag string) string {
	return environmentPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Values returns what the flag's variable holds: one value a line if the flag
// is repeatable, and none if it is empty, since that is what a template leaves.
func (f *Flag) Values(variable string) []string {
	return strings.FieldsFunc(strings.TrimSpace(variable), func(r rune) bool { return f.Repeatable && (r == '\n' || r == '\r') })
}

// ReadEnvironment sets the flags that the command line left out. It returns the variables that look like flags and are none.
func (c *Config) ReadEnvironment(environment []string) (unknown []string, err error) {
	for _, variable := range environment {
		name, text, _ := strings.Cut(variable, "=")
		switch i := slices.IndexFunc(c.Flags, func(f *Flag) bool { return Variable(f.Name) == name }); {
		case strings.TrimSpace(text) == "" || !strings.HasPrefix(name, environmentPrefix):
		case i < 0 && name != StatusURLVariable && !serviceVariable().MatchString(name):
			unknown = append(unknown, name)
		case i >= 0 && !c.Flags[i].given:
			for _, value := range c.Flags[i].Values(text) {
				if err := c.Flags[i].setFrom(name, value); err != nil {
					return nil, err
				}
			}
		}
	}
	return unknown, nil
}
