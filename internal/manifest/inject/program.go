package inject

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

const (
	// The dot keeps the mount clear of the binary, which the image has at /shutdownproxy.
	copyDirectory = "/." + manifest.ProgramName
	copiedBinary  = copyDirectory + "/" + manifest.ProgramName
)

func (in *injection) allFlags() []string {
	return literals(append(in.written.Args(), in.options.Flags...))
}

// addProgram puts shutdownproxy itself in the pod.
func (in *injection) addProgram() error {
	if in.form == FormWrapper {
		return in.addWrapper()
	}
	security := in.securityContext()
	if in.options.Supervise {
		if err := in.supervise(security); err != nil {
			return err
		}
	}
	in.flag("hook-token", in.token)
	in.takeHook(in.hook(manifest.AppHookPath))

	sidecar := in.ownContainer(append([]string{"sidecar"}, in.allFlags()...)).
		Set("ports", yamldoc.List(in.adminPort())).
		Set("lifecycle", yamldoc.Map().Set("preStop", in.hook(manifest.OwnHookPath)))
	list := location("spec/containers")
	if in.form == FormNative {
		// Last in the list, it starts after the other native sidecars and stops before them. It has no startup probe:
		// Istio, which a manifest need not show, sends probes through a container that may start only after this one has passed it.
		list = "spec/initContainers"
		sidecar.Set("restartPolicy", yamldoc.String("Always"))
	}
	sidecar.Set(manifest.LivenessKey, in.adminProbe("/ping").Set("timeoutSeconds", yamldoc.Int(5)))
	if h, _ := in.app.Handler(manifest.ReadinessKey); h.Port != in.admin && len(in.relays)+len(in.watched) > 0 {
		// The app's own probe does not follow the drain, and cannot tell whether the relay reaches the app.
		sidecar.Set(manifest.ReadinessKey, in.readyProbe())
	}
	in.journal.add(list, in.confine(sidecar, security))
	in.noteAutoscalers(sidecar)
	return nil
}

func (in *injection) supervise(security *yamldoc.Value) error {
	user, known := in.SecurityNumber(in.app, "runAsUser")
	if !known || user == 0 {
		return refuse(in.At(in.app.Get("securityContext"), in.app.Value),
			fmt.Sprintf("--supervise runs the sidecar as the app's user, and %s has no runAsUser other than root", in.app),
			"State the image's user as runAsUser and runAsGroup, or use --form wrapper.")
	}
	security.Set("runAsUser", yamldoc.Int(user))
	if group, known := in.SecurityNumber(in.app, "runAsGroup"); known {
		security.Set("runAsGroup", yamldoc.Int(group))
	} else {
		in.note(in.app.Value, "state the app's runAsGroup before injecting, or the sidecar cannot see its I/O when judging a stall")
	}
	// The two settings exclude each other, and the node's namespace is shared already.
	if !in.Spec.Get("hostPID").True() && !in.Spec.Get("shareProcessNamespace").True() {
		in.journal.set("spec/shareProcessNamespace", yamldoc.Bool(true))
	}
	in.flag("app-container", in.app.Name())
	return nil
}

func (in *injection) addWrapper() error {
	if hasCommand := in.app.Get("command").Len() > 0; !hasCommand && len(in.options.Command) == 0 {
		return refuse(in.At(in.app.Value), fmt.Sprintf("%s has no command, and a wrapper cannot know the image's entrypoint", in.app),
			"Look it up: docker inspect --format '{{json .Config.Entrypoint}} {{json .Config.Cmd}}' "+in.app.Get("image").Text(),
			"Give the entrypoint, and its Cmd too if the container has no args, one word per flag: --command node --command server.js")
	} else if hasCommand && len(in.options.Command) > 0 {
		in.note(in.app.Get("command"), "%s has a command of its own, which is used instead of --command", in.app)
	}
	binary := in.options.Binary
	if binary == "" {
		binary = copiedBinary
		in.addCopier()
	}
	if !in.Knative { // which allows one port only
		in.journal.add("app/ports", in.adminPort())
	}
	if file := in.app.Get("terminationMessagePath").Text(); file != "" && file != "/dev/termination-log" {
		in.flag("termination-log", file)
	}
	// That is Knative's default.
	if policy := in.app.Get("terminationMessagePolicy").Text(); policy == "FallbackToLogsOnError" || policy == "" && in.Knative {
		in.flag("fallback-to-logs", true)
	}
	if len(in.relays) > 0 && !in.Knative {
		in.flag("keep-port", true)
	}
	in.setStopSignal()
	in.takeHook(nil)
	in.journal.wrap(slices.Concat(literals([]string{binary, "run"}), in.allFlags(), []string{"--"}), literals(in.options.Command))
	return nil
}

// imageSignals are the STOPSIGNALs of well-known images, other than TERM, INT and QUIT, which a wrapper always takes for a stop.
var imageSignals = map[string]string{"httpd": "SIGWINCH", "haproxy": "SIGUSR1"}

// setStopSignal makes the signal that the kubelet sends start the drain, where it would otherwise be passed on at once.
func (in *injection) setStopSignal() {
	image, _, _ := strings.Cut(path.Base(strings.Split(in.app.Get("image").Text(), "@")[0]), ":")
	signal := imageSignals[image]
	if words := slices.Concat(manifest.Texts(in.app.Get("command")), in.options.Command, manifest.Texts(in.app.Get("args"))); slices.Contains(words, "apache2-foreground") || slices.Contains(words, "httpd-foreground") {
		signal = imageSignals["httpd"]
	}
	if signal = cmp.Or(in.app.Get("lifecycle", "stopSignal").Text(), signal); signal != "" {
		in.flag("stop-signal", signal)
	} else if !in.extra.Has("stop-signal") {
		in.note(in.app.Get("image"), "if this image has a STOPSIGNAL other than TERM, INT or QUIT, give it as -- --stop-signal, or there will be no drain")
	}
}

// addCopier brings the binary to the app's container by way of a volume.
func (in *injection) addCopier() {
	mount := func() *yamldoc.Value { return withName().Set("mountPath", yamldoc.String(copyDirectory)) }
	copier := in.ownContainer([]string{"copy", copiedBinary}).Set("volumeMounts", yamldoc.List(mount()))
	in.journal.add("app/volumeMounts", mount().Set("readOnly", yamldoc.Bool(true)))
	in.journal.add("spec/initContainers", in.confine(copier, in.securityContext()))
	in.journal.add("spec/volumes", withName().Set("emptyDir", yamldoc.Map()))
	// Otherwise the volume keeps the cluster autoscaler from removing the pod's node.
	in.journal.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", manifest.ProgramName)
	if in.Knative {
		in.note(in.app.Value, "Knative must have kubernetes.podspec-init-containers enabled; or add the binary to the app's image and give --binary")
	}
}

func withName() *yamldoc.Value {
	return yamldoc.Map().Set("name", yamldoc.String(manifest.ProgramName))
}

func (in *injection) ownContainer(args []string) *yamldoc.Value {
	return withName().Set("image", yamldoc.String(in.options.Image)).Set("args", yamldoc.Strings(args...))
}

func (in *injection) adminPort() *yamldoc.Value {
	return yamldoc.Map().Set("name", yamldoc.String(manifest.AdminPortName)).Set("containerPort", yamldoc.Int(in.admin))
}

func (in *injection) hook(path string) *yamldoc.Value {
	hook := in.adminProbe(path)
	if in.token != "none" {
		header := yamldoc.Map().Set("name", yamldoc.String(manifest.TokenHeader)).Set("value", yamldoc.String(in.token))
		hook.Get("httpGet").Set("httpHeaders", yamldoc.List(header))
	}
	return hook
}

// securityContext meets the restricted Pod Security profile whatever the pod's own says.
func (in *injection) securityContext() *yamldoc.Value {
	security := yamldoc.Map().
		Set("allowPrivilegeEscalation", yamldoc.Bool(false)).
		Set("capabilities", yamldoc.Map().Set("drop", yamldoc.Strings("ALL"))).
		Set("readOnlyRootFilesystem", yamldoc.Bool(true)).
		Set("runAsNonRoot", yamldoc.Bool(true)).
		Set("seccompProfile", yamldoc.Map().Set("type", yamldoc.String("RuntimeDefault")))
	// Otherwise the user is left open, for platforms that assign one.
	if in.Spec.Get("securityContext", "runAsUser").IntOr(manifest.ImageUser) == 0 {
		security.Set("runAsUser", yamldoc.Int(manifest.ImageUser))
	}
	return security
}
