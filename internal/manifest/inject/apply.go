package inject

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

const (
	// The dot keeps the mount clear of the binary, which the image has at /shutdownproxy.
	copyDirectory = "/." + manifest.ProgramName
	copiedBinary  = copyDirectory + "/" + manifest.ProgramName

	readinessPeriod, defaultThreshold = 2, 3
)

// editor makes a plan's changes to a copy of a workload.
type editor struct {
	w       *manifest.Workload
	app     manifest.Container
	plan    plan
	journal journal
}

// apply returns the copy that a plan makes of a workload, with the record of how to change it back.
func apply(original *manifest.Workload, pl plan) *manifest.Workload {
	e := &editor{w: original.Draft(), plan: pl}
	if pl.App != noApp {
		e.app = e.w.RegularContainers()[pl.App]
	}
	e.journal = journal{template: e.w.Template, app: e.app.Value,
		Record: manifest.Record{Format: manifest.LatestFormat, Container: e.app.Name(), Options: pl.Digest, Ports: []int{pl.Admin}}}
	e.movePorts()
	e.holdContainers()
	e.extendGrace()
	e.tellMesh()
	if pl.SharesProcesses {
		e.journal.set("spec/shareProcessNamespace", yamldoc.Bool(true))
	}
	if pl.InstallsRules {
		e.addInitContainer(e.container(manifest.CaptureName, asRoot(pl.Security, "NET_ADMIN"), "capture", "--init", "--port="+portList(pl.Captured)))
	}
	if pl.Form == FormWrapper {
		e.addWrapper()
	} else {
		e.addSidecar()
	}
	e.journal.save()
	return e.w
}

// locate returns where a container is.
func (e *editor) locate(c manifest.Container) location {
	list := location("spec/containers")
	if c.Is(e.app) {
		return "app"
	} else if c.Native {
		list = "spec/initContainers"
	}
	if at := list.child(c.Name()); c.Name() != "" && e.journal.slot(at).get() == c.Value {
		return at
	}
	return list.child(strconv.Itoa(slices.Index(e.journal.slot(list).get().Items(), c.Value)))
}

func (e *editor) holdContainers() {
	for i, c := range e.w.RegularContainers() {
		hook, at := c.Get("lifecycle", "preStop"), e.locate(c).child("lifecycle").child("preStop")
		switch hold, held := e.plan.Holds[i]; {
		case !held:
		case e.plan.Form == FormWrapper:
			e.journal.ensure(at.parent(), yamldoc.Map())
			e.journal.replace(manifest.OpSet, at, e.w.Spelling(hook), sleepLike(hook, wholeSeconds(hold.Sleep)))
		default:
			e.journal.pointHook(at, e.w.Spelling(hook), e.hook(hold.Target()))
		}
	}
}

// sleepLike uses the program that a hook already ran, which the image is known to have, or else the kubelet's own sleep.
func sleepLike(hook *yamldoc.Value, length int) *yamldoc.Value {
	words, last := manifest.Texts(hook.Get("exec", "command")), strconv.Itoa(length)
	if len(words) == 0 {
		return yamldoc.Map().Set("sleep", yamldoc.Map().Set("seconds", yamldoc.Int(length)))
	}
	if path.Base(words[0]) != "sleep" {
		last = "sleep " + last
	}
	return yamldoc.Map().Set("exec", yamldoc.Map().Set("command", yamldoc.Strings(append(words[:len(words)-1], last)...)))
}

// extendGrace leaves the old grace period to the probes that restart a container, so that no restart is slower.
func (e *editor) extendGrace() {
	old := e.w.Grace()
	if e.plan.Grace == 0 || e.plan.Grace == old {
		return
	}
	e.journal.set("spec/"+manifest.GraceKey, yamldoc.Int(e.plan.Grace))
	for _, c := range e.w.Containers() {
		for _, key := range []string{manifest.LivenessKey, manifest.StartupKey} {
			if probe := c.Get(key); probe.Len() > 0 && !probe.Get(manifest.GraceKey).Exists() {
				e.journal.set(e.locate(c).child(key).child(manifest.GraceKey), yamldoc.Int(max(old, 1)))
			}
		}
	}
}

func (e *editor) tellMesh() {
	mesh, port := e.plan.Mesh, strconv.Itoa(e.plan.Admin)
	if mesh.native != "" {
		e.journal.annotate(mesh.native, "true")
	}
	if mesh.skip != "" {
		e.journal.annotate(mesh.skip, port)
	}
	for _, name := range meshInitContainers {
		at := location("spec/initContainers").child(name).child("args")
		args := manifest.Texts(e.journal.slot(at).get())
		if i := slices.Index(args, mesh.skipFlag) + 1; mesh.skipFlag != "" && i > 0 && i < len(args) {
			e.journal.set(at.child(strconv.Itoa(i)), yamldoc.String(strings.TrimPrefix(args[i]+","+port, ",")))
		}
	}
}

func (e *editor) container(name string, security *yamldoc.Value, args ...string) *yamldoc.Value {
	c := named(name).Set("image", yamldoc.String(e.plan.Image)).Set("args", yamldoc.Strings(literals(args)...))
	if e.plan.Resources.Len() > 0 {
		c.Set("resources", e.plan.Resources.Clone())
	}
	return c.Set("securityContext", security)
}

// addInitContainer goes before the pod's native sidecars. The kubelet stops those in reverse, so the sidecar outlasts their ports too.
func (e *editor) addInitContainer(c *yamldoc.Value) {
	others := e.w.Spec.Get("initContainers").Items()
	i := slices.IndexFunc(others, func(other *yamldoc.Value) bool { return other.Get("restartPolicy").Text() == "Always" })
	if i < 0 {
		i = len(others)
	}
	e.journal.insert("spec/initContainers", i, c)
}

// addSidecar gives it no startup probe. Istio, which a manifest need not show, sends probes through a container that may start later.
func (e *editor) addSidecar() {
	sidecar := e.container(manifest.ProgramName, e.plan.Security, append([]string{"sidecar"}, e.plan.Flags...)...).
		Set("ports", yamldoc.List(e.adminPort())).
		Set("lifecycle", yamldoc.Map().Set("preStop", e.hook(config.HookPath))).
		// A sidecar that fails this probe is stuck. The sooner it has gone, the sooner captured ports lead straight to the app.
		Set(manifest.LivenessKey, e.call(config.PingPath).Set("timeoutSeconds", yamldoc.Int(5)).Set(manifest.GraceKey, yamldoc.Int(1)))
	if e.plan.hasPorts() {
		probe := e.call(config.ReadyPath).Set("periodSeconds", yamldoc.Int(readinessPeriod))
		// kube-proxy still sends to a terminating pod that is ready, if it has no other.
		if e.plan.ReadyFor > 0 {
			probe.Set("failureThreshold", yamldoc.Int(defaultThreshold+e.plan.ReadyFor/readinessPeriod))
		}
		sidecar.Set(manifest.ReadinessKey, probe)
	}
	if e.plan.Form == FormNative {
		e.addInitContainer(sidecar.Set("restartPolicy", yamldoc.String("Always")))
	} else {
		e.journal.add("spec/containers", sidecar)
	}
}

func (e *editor) addWrapper() {
	binary := e.plan.Binary
	if binary == "" {
		// An init container brings the binary by way of a volume.
		binary = copiedBinary
		mount := named(manifest.ProgramName).Set("mountPath", yamldoc.String(copyDirectory))
		e.journal.add("app/volumeMounts", mount.Clone().Set("readOnly", yamldoc.Bool(true)))
		e.journal.add("spec/initContainers", e.container(manifest.ProgramName, e.plan.Security, "copy", copiedBinary).Set("volumeMounts", yamldoc.List(mount)))
		e.journal.add("spec/volumes", named(manifest.ProgramName).Set("emptyDir", yamldoc.Map()))
		// Otherwise the volume keeps the cluster autoscaler from removing the pod's node.
		e.journal.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", manifest.ProgramName)
	}
	// Knative allows one port only.
	if !e.w.Knative {
		e.journal.add("app/ports", e.adminPort())
	}
	if hook := e.app.Get("lifecycle", "preStop"); hook.Len() > 0 && !e.app.PreStopWorks() {
		// Null keeps the hook's place in the text.
		e.journal.replace(manifest.OpDrop, "app/lifecycle/preStop", e.w.Spelling(hook), yamldoc.Null())
	}
	e.journal.wrap(literals(slices.Concat([]string{binary, "run"}, e.plan.Flags, []string{"--"})), literals(e.plan.Entrypoint))
}

func named(name string) *yamldoc.Value { return yamldoc.Map().Set("name", yamldoc.String(name)) }

func (e *editor) adminPort() *yamldoc.Value {
	return named(manifest.AdminPortName).Set("containerPort", yamldoc.Int(e.plan.Admin))
}

// call is a probe or a hook on the admin port.
func (e *editor) call(target string) *yamldoc.Value {
	return yamldoc.Map().Set("httpGet", yamldoc.Map().Set("path", yamldoc.String(target)).Set("port", yamldoc.Int(e.plan.Admin)))
}

func (e *editor) hook(target string) *yamldoc.Value {
	hook := e.call(target)
	if e.plan.Token != config.None {
		hook.Get("httpGet").Set("httpHeaders", yamldoc.List(named(config.TokenHeader).Set("value", yamldoc.String(e.plan.Token))))
	}
	return hook
}
