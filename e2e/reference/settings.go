package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/shutdownproxy/shutdownproxy/internal/cli"
)

// flags lists those of several commands, as --help describes them.
func flags(commands ...string) (string, error) {
	var all []*pflag.Flag
	takenBy := map[string][]string{}
	for _, name := range commands {
		command, _, err := cli.NewRootCommand().Find([]string{name})
		if err != nil {
			return "", err
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if takenBy[flag.Name] = append(takenBy[flag.Name], name); len(takenBy[flag.Name]) == 1 {
				all = append(all, flag)
			}
		})
	}
	var text string
	for _, flag := range all {
		_, usage := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			usage += fmt.Sprintf(" (default %s)", flag.DefValue)
		}
		if len(takenBy[flag.Name]) < len(commands) {
			usage += "; only for `" + takenBy[flag.Name][0] + "`"
		}
		text += item("--"+flag.Name, ": "+inCode(usage))
	}
	return text, nil
}

var valueLine = regexp.MustCompile(`^( {0,2})(\w+):(.*)$`)

// values lists the chart's, down to the second level. One that has no comment is listed by its name and default alone.
func values() (string, error) {
	file, err := os.ReadFile("charts/shutdownproxy/values.yaml")
	var text, comment, parent string
	for line := range strings.SplitSeq(string(file), "\n") {
		if sentence, isComment := strings.CutPrefix(strings.TrimSpace(line), "# "); isComment {
			comment += " " + inCode(sentence)
		} else if match := valueLine.FindStringSubmatch(line); match != nil {
			name, byDefault := match[2], strings.TrimSpace(match[3])
			if match[1] != "" {
				name = parent + "." + name
			} else if parent = name; byDefault == "" {
				continue
			}
			if !slices.Contains([]string{"", `""`, "{}", "[]"}, byDefault) {
				comment = " (default `" + byDefault + "`)" + strings.TrimSuffix(":"+comment, ":")
			} else if comment != "" {
				comment = ":" + comment
			}
			text, comment = text+item(name, comment), ""
		}
	}
	return text, err
}

// A metric is declared by its name, its help and any label, in one call or one literal.
var metricDeclaration = regexp.MustCompile(`"(?:shutdownproxy_)?([a-z_]+)", (?:Help: )?"([A-Z1][^"]+\.)"(?:, "(\w+)"|,\n\t+\}, \[\]string\{"(\w+)"\})?`)

func metrics(files ...string) (text string, err error) {
	for _, file := range files {
		source, err := os.ReadFile(file)
		declarations := metricDeclaration.FindAllStringSubmatch(string(source), -1)
		if len(declarations) == 0 {
			return "", fmt.Errorf("%s declares no metric: %w", file, err)
		}
		for _, match := range declarations {
			name := match[1]
			if label := match[3] + match[4]; label != "" {
				name += "{" + label + "}"
			}
			text += item(name, ": "+inCode(match[2]))
		}
	}
	return text, nil
}
