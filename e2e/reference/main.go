// Command reference writes docs/reference.md to standard output, from the code of the checkout that it is given.
// `make generate` runs it, and `make lint` fails if the page is stale.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"
	"text/template"
)

const page = `# Reference

This page is generated from the code by ~make generate~.

## Flags of run and sidecar

Each flag is also an environment variable: ~--min-wait~ is ~SHUTDOWNPROXY_MIN_WAIT~. Durations are written as ~30~, ~30s~ or ~500ms~.

{{flags "run" "sidecar"}}
~run~ exits with the app's code, or with 126 or 127 if it cannot start the app. Both commands exit with 2 if a flag is wrong or a port is in use.

## Flags of inject

{{flags "inject"}}
~inject~ exits with 1 if ~--strict~, ~--drain relay~ or ~--remove~ refuses a workload, and with 2 for bad flags or input. It then prints no manifest.

## Flags of check

{{flags "check"}}
## Flags of capture

{{flags "capture"}}
## Flags of rehearse

{{flags "rehearse"}}
## Annotations

These go on a pod template, and win over the flags of ~inject~ and the chart's defaults.

{{constants "internal/manifest/annotations.go" "Setting" "shutdownproxy/"}}
## Chart values

{{values}}
## Routes of the admin port

{{constants "internal/pod/config/routes.go" "Path" ""}}
## Report fields

Counts and times start when termination begins, and leave out probes.

{{fields "drain/report.go" "Report"}}
### Outcomes

Where several apply, the one listed last is reported.

{{constants "drain/report.go" "Outcome" ""}}{{constants "controller/internal/api/drainreport.go" "drain.Outcome" ""}}
### Advice codes

{{constants "drain/advice.go" "AdviceCode" ""}}
## Metrics

Each name starts with ~shutdownproxy_~. A pod serves these on its admin port, along with the usual ~process_~ metrics.

{{metrics "internal/pod/metrics/metrics.go"}}
The controller serves these on port 8080. Every replica gives the same values for a workload, so take their ~max~.

{{metrics "controller/internal/collect/metrics.go" "controller/internal/admit/webhook.go" "controller/internal/admit/audit.go"}}`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: reference CHECKOUT")
	}
	functions := template.FuncMap{"flags": flags, "constants": constants, "fields": fields, "values": values, "metrics": metrics}
	parsed := template.Must(template.New("").Funcs(functions).Parse(strings.ReplaceAll(page, "~", "`")))
	if err := os.Chdir(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	if err := parsed.Execute(os.Stdout, nil); err != nil {
		log.Fatal(err)
	}
}

// item is one line of a list.
func item(name, text string) string { return fmt.Sprintf("- `%s`%s\n", name, text) }
