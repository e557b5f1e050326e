package inject

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Form is a way of putting shutdownproxy in a pod.
type Form string

// The forms. The zero Form is FormNative, or FormWrapper on Knative.
const (
	FormNative  Form = "native"
	FormSidecar Form = "sidecar"
	FormWrapper Form = "wrapper"
)

// Drain is how a workload's ports are to be drained.
type Drain string

// The zero Drain is DrainAuto: capture, or a watch where that would do no good. Neither moves a port.
const (
	DrainAuto  Drain = "auto"
	DrainRelay Drain = "relay"
	DrainWatch Drain = "watch"
)

// CaptureInit is the value of Options.Capture that has an init container install the capture rules.
const CaptureInit = "init"

// Options are the flags of inject.
type Options struct {
	Image string
	// Only names the workloads to change, as NAME or KIND/NAME.
	Only []string
	// BehindService leaves out the workloads that no Service selects.
	BehindService bool
	Drain         Drain
	Form          Form
	// Capture is CaptureInit, or empty or "none" to install no rules.
	Capture string
	// Container is the app's, for a relay, a wrapper or Supervise.
	Container string
	// Ports are those to drain, by name or number.
	Ports []string
	// AppPortEnv is the variable that tells the app where to listen.
	AppPortEnv string
	// Command stands for the image's entrypoint, in a wrapper.
	Command []string
	// Binary is where the app's own image has shutdownproxy, for a wrapper.
	Binary    string
	HookToken string
	Balancer  string
	// Supervise has a deadlocked app killed without waiting for the kubelet.
	Supervise bool
	// Flags go to shutdownproxy as they are.
	Flags []string
	// LeastWait, in seconds, raises the minimum wait that a pod would otherwise get, as far as its --max-wait allows.
	LeastWait int
	// CannotSurge is for a pod whose workload is known to replace it only when it has gone.
	CannotSurge bool
	// IgnoreAnnotations is for a pod whose annotations have been found wrong.
	IgnoreAnnotations bool

	// repeatable forbids a random token.
	repeatable bool
	// The digests of the flags and of the annotations that these options came from.
	flagDigest, annotationDigest string
}

// ownedFlags are those whose values must agree with the rest of the manifest, and how to influence each.
var ownedFlags = map[string]string{
	"listen": "--port or --app-port-env", "upstream": "--port", "route": "--port", "watch": "--port and --drain", "capture": "--port and --drain",
	"grace": "the pod's own grace period or --max-wait", "hook-token": "inject's own --hook-token",
	"app-unheld": "the pod's own hooks", "app-container": "--supervise", "envoy-admin": "examples/envoy as a model", "platform": "a manifest of that platform",
}

var (
	variableName = lazy.Regexp(`^[-._a-zA-Z][-._a-zA-Z0-9]*$`)
	// The kubelet refuses to send a header with control characters, and trims spaces.
	headerValue = lazy.Regexp(`^[!-~]([ -~]*[!-~])?$`)
)

// Validate finds the faults that need no manifest to be seen.
func (o Options) Validate() error {
	_, knownBalancer := manifest.BalancerWaits[o.Balancer]
	switch {
	case o.Image == "" && o.Binary == "":
		return errors.New("--image is missing; give the shutdownproxy image that your cluster can pull (make image builds one)")
	case o.Image != printable.Line(o.Image) || strings.Contains(o.Image, " "):
		return fmt.Errorf("--image %q has a space or control character; give a reference such as registry.example/shutdownproxy:1", o.Image)
	case !slices.Contains([]Form{"", FormNative, FormSidecar, FormWrapper}, o.Form):
		return fmt.Errorf("--form %q is not a form; give native, sidecar or wrapper", o.Form)
	case !slices.Contains([]Drain{"", DrainAuto, DrainRelay, DrainWatch}, o.Drain):
		return fmt.Errorf("--drain %q is not known; give auto, relay or watch", o.Drain)
	case !slices.Contains([]string{"", config.None, CaptureInit}, o.Capture):
		return fmt.Errorf("--capture %q is not known; give init or none, and choose ports with --port", o.Capture)
	case o.Capture == CaptureInit && o.Image == "":
		return errors.New("--capture init adds a container; give its --image")
	case o.Balancer != "" && o.Balancer != "none" && !knownBalancer:
		return fmt.Errorf("--balancer %q is not known; give alb, nlb, gke, azure or none, or set the wait yourself with -- --min-wait 30s", o.Balancer)
	case o.AppPortEnv != "" && !variableName().MatchString(o.AppPortEnv):
		return fmt.Errorf("--app-port-env %q is not the name of a variable; give the name alone, such as PORT", o.AppPortEnv)
	case o.HookToken != "" && !headerValue().MatchString(o.HookToken):
		return errors.New("--hook-token cannot travel in a header; use printable ASCII with no space at either end")
	case o.Binary != "" && (!path.IsAbs(o.Binary) || path.Base(o.Binary) != manifest.ProgramName):
		return fmt.Errorf("--binary %q must be an absolute path that ends in /%s", o.Binary, manifest.ProgramName)
	}
	flags := o.flags()
	if len(flags.Faults) > 0 {
		return fmt.Errorf("after --: %s; see shutdownproxy sidecar --help", printable.Line(flags.Faults[0].Text))
	}
	if len(flags.Rest) > 0 || slices.Contains(o.Flags, "--") {
		return errors.New("only shutdownproxy's own flags may follow --; give the app's entrypoint with --command")
	}
	for _, name := range slices.Sorted(maps.Keys(ownedFlags)) {
		if instead := ownedFlags[name]; flags.Has(name) {
			return fmt.Errorf("inject writes --%s itself, so it cannot follow --; use %s", name, instead)
		}
	}
	if flags.Config.Admin.Host != "" {
		return errors.New("the kubelet calls --admin on the pod's address; give a bare port")
	}
	return nil
}

func (o Options) flags() manifest.Flags { return parseFlags(o.Flags, true) }

func parseFlags(words []string, sidecar bool) manifest.Flags {
	return manifest.ParseFlags(manifest.Container{}, yamldoc.Strings(literals(words)...).Items(), sidecar)
}

// literals keeps the kubelet from expanding anything in words.
func literals(words []string) []string { return mapped(words, strings.NewReplacer("$", "$$").Replace) }

// digestFlags stands for the options that shape the result, other than the image
// and the token; "" if there are none. Log collectors copy annotations, so the
// options themselves, which may hold a header's value, stay out of the record.
func (o Options) digestFlags() string {
	words := slices.Concat([]string{string(o.Drain), o.Capture, string(o.Form), o.Container, strings.Join(o.Ports, ","), o.AppPortEnv, o.Binary, o.Balancer}, o.Command, o.Flags)
	if o.Supervise {
		words = append(words, "--supervise")
	}
	return digestOf(words)
}

func (o Options) digest() string { return strings.TrimSuffix(o.flagDigest+"+"+o.annotationDigest, "+") }

// repeats reports whether the options ask for what a record's digest stands for. No flags at all mean the same flags.
func (o Options) repeats(digest string) bool {
	flags, annotations, _ := strings.Cut(digest, "+")
	return (o.flagDigest == "" || o.flagDigest == flags) && o.annotationDigest == annotations
}

func digestOf(words []string) string {
	if strings.Join(words, "") == "" {
		return ""
	}
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}
