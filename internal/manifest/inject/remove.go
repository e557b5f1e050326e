package inject

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// decideRemoval undoes an injection. What the user has changed since stays.
func decideRemoval(original *manifest.Workload) (Decision, error) {
	w := original.Draft()
	switch program := manifest.FindProgram(w); {
	case w.Record().Exists():
	case program == nil:
		return skip(original, nil, "it has no shutdownproxy"), nil
	default:
		return refused(original, refuse(w.At(program.Container.Value),
			fmt.Sprintf("shutdownproxy is here without the annotation %s, so what the pod was before is unknown", manifest.RecordAnnotation),
			"Take it out by hand, then run shutdownproxy check, which finds probes and hooks left behind.",
			"Or leave this workload out: name the others with --only."))
	}
	notes, err := restore(w)
	if err = cmp.Or(checkPoliciesAdmitApp(original), err); err != nil {
		return refused(original, err)
	}
	return Decision{Object: w.String(), Action: Removal, Reason: "inject added it", Notes: notes, Template: w.Template}, nil
}

// checkPoliciesAdmitApp refuses to send clients back to a number that a NetworkPolicy has since dropped.
func checkPoliciesAdmitApp(w *manifest.Workload) error {
	r, err := readRecord(w)
	for _, route := range r.MovedNames() {
		if at, blocked := w.PolicyAgainst(route.Listen, route.Upstream); blocked {
			return refuse(at, fmt.Sprintf("this policy names the relay's port %d of %s, and not the app's own port %d", route.Listen, w, route.Upstream),
				fmt.Sprintf("Name %d there too, and apply that first.", route.Upstream))
		}
	}
	return err
}

func readRecord(w *manifest.Workload) (manifest.Record, error) {
	r, err := manifest.ParseRecord(w.Record().Text())
	if err != nil {
		return r, refuse(w.At(w.Record()), fmt.Sprintf("the annotation %s %v", manifest.RecordAnnotation, err))
	}
	return r, nil
}

func restore(w *manifest.Workload) ([]Note, error) {
	r, err := readRecord(w)
	if err != nil {
		return nil, err
	}
	app, found := manifest.RecordedApp(w, r)
	if !found && r.HasApp() {
		return nil, refuse(w.At(w.Record()), fmt.Sprintf("container %s, into which shutdownproxy was injected, is gone", r.Container),
			"Put the app container's present name in the annotation's \"container\" field.")
	}
	adminPorts, closed := r.Ports[:1:1], slices.Clone(r.Ports)
	if program := manifest.FindProgram(w); program != nil && program.Command.Exists() {
		added, err := portsAddedSince(w, program, r)
		if err != nil {
			return nil, err
		}
		adminPorts = append(adminPorts, cmp.Or(program.Admin, r.Ports[0]))
		closed = slices.Concat(closed, adminPorts, added)
	}
	j := journal{Record: r, template: w.Template, app: app.Value}
	w.Template.Get("metadata", "annotations").Delete(manifest.RecordAnnotation)
	followRenames(w, r.Changes)
	var notes []Note
	for _, c := range slices.Backward(r.Changes) {
		if kept := j.undo(c, adminPorts); kept != nil {
			notes = append(notes, Note{w.At(kept), fmt.Sprintf("%s was changed after the injection, so it stays as it is", c.At)})
		}
	}
	if err := w.CheckShape(); err != nil {
		return nil, fmt.Errorf("%w once the annotation %s is applied; take that back from version control", err, manifest.RecordAnnotation)
	}
	// A port that has been renamed since is no longer where the record looks for it.
	for _, route := range r.MovedNames() {
		for _, port := range app.Ports() {
			if port.Number == route.Listen {
				port.Get("containerPort").Become(yamldoc.Int(route.Upstream))
			}
		}
	}
	return notes, checkNothingNeeds(w, closed, r.Format < manifest.LatestFormat && !w.Knative)
}

// followRenames corrects the paths into a container that has been renamed, whose hook still has the old name.
func followRenames(w *manifest.Workload, changes []manifest.Change) {
	const containers = location("spec/containers")
	for _, c := range w.RegularContainers() {
		hold, held, _ := c.Hold()
		if _, exists := w.Container(hold.Container); !held || exists {
			continue
		}
		for i := range changes {
			if rest, ok := strings.CutPrefix(changes[i].At, string(containers.child(hold.Container))+"/"); ok {
				changes[i].At = string(containers.child(c.Name())) + "/" + rest
			}
		}
	}
}

// portsAddedSince returns the traffic ports that the user has added. It refuses
// if they have changed one, since the old number would then lead nowhere.
func portsAddedSince(w *manifest.Workload, program *manifest.Program, r manifest.Record) (added []int, err error) {
	missing := slices.Clone(r.Routes)
	for _, now := range program.Routes {
		if i := slices.Index(missing, [2]int{now.Listen, now.Upstream}); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if now.Listen != 0 {
			added = append(added, now.Listen)
		}
	}
	if len(missing) > 0 {
		return nil, refuse(w.At(program.Flags.Get("upstream").At, program.Command),
			fmt.Sprintf("inject relayed port %d to %d, and that has been changed since, so the ports it would restore may lead nowhere", missing[0][0], missing[0][1]),
			"Put those ports back in the file, remove, and then change the app's port again before you apply.")
	}
	return added, nil
}

// undo reverses a change. If the user has since put something of their own there, it keeps and returns that.
func (j *journal) undo(c manifest.Change, adminPorts []int) (kept *yamldoc.Value) {
	s := j.slot(location(c.At))
	current := s.get()
	if current == nil && c.Op != manifest.OpDrop {
		return nil
	}
	var was *yamldoc.Value
	if c.Was != nil {
		was = new(yamldoc.Value)
		if err := was.UnmarshalJSON(c.Was); err != nil {
			return current
		}
	}
	switch c.Op {
	case manifest.OpDrop:
		if current.Exists() {
			return current
		}
		// The API server, and tools that tidy up, leave out what is null or empty.
		if parent := j.slot(location(c.At).parent()); !parent.get().Exists() {
			parent.put(yamldoc.Map())
		}
		j.slot(location(c.At)).put(was)
	case manifest.OpCreate:
		if current.Len() == 0 {
			s.put(was)
		}
	case manifest.OpAdd:
		// Knative's port is added without a name. One given since, such as h2c, selects the protocol.
		if name := current.Get("name").Text(); name == "" || name == s.step {
			s.put(nil)
		}
	case manifest.OpSet:
		// Tools that rewrite a manifest may quote a number.
		if !current.Equal(c.Now) && (current.Text() == "" || current.Text() != c.Now.Text()) {
			return current
		}
		s.put(was)
	case manifest.OpPoint:
		h, ok := manifest.Container{Value: yamldoc.Map().Set("at", current).Set("ports", j.app.Get("ports"))}.Handler("at")
		if !ok || !slices.Contains(adminPorts, h.Port) && h.Get("port").Text() != manifest.AdminPortName {
			return current
		}
		if kinds := was.Keys(); len(kinds) == 1 {
			current.Rename(h.Kind, kinds[0])
			current.Get(kinds[0]).Become(was.Get(kinds[0]))
		} else {
			current.Become(yamldoc.Map())
		}
	case manifest.OpWrap:
		current.Splice(0, manifest.WrapperLength(current))
		if current.Equal(c.Now) {
			current.Splice(0, current.Len())
		}
	}
	if restored := j.slot(location(c.At)).get(); c.Text != "" && restored != nil {
		restored.Spelt(c.Text)
	}
	return nil
}

// checkNothingNeeds refuses a removal that would leave anything calling a port that has closed.
func checkNothingNeeds(w *manifest.Workload, closed []int, probesMoved bool) error {
	if program := manifest.FindProgram(w); program != nil && program.Command.Exists() {
		return refuse(w.At(program.Container.Value), fmt.Sprintf("%s still runs shutdownproxy, in a way that inject did not write", program.Container),
			"Undo that edit (the sidecar must be named "+manifest.ProgramName+"), then remove again.")
	}
	for _, port := range w.ServicePorts() {
		if slices.Contains(closed, port.Number) {
			return refuse(port.Place(), fmt.Sprintf("this Service sends to port %d of %s, which closes with shutdownproxy", port.Number, w),
				"Point its targetPort at the name of the app's port, or drop this port, and apply that first.")
		}
	}
	for _, c := range w.Containers() {
		for field, h := range c.Handlers {
			if slices.Contains(closed, h.Port) || h.Port == 0 && h.Get("port").Text() == manifest.AdminPortName {
				return refuse(w.At(h.Value), fmt.Sprintf("the %s of %s calls shutdownproxy's port %s, and inject did not write it", field, c, h.Get("port").Text()),
					"Point it at the app or delete it, then remove again.")
			}
			// Formats 1 and 2 moved probes, so nothing made those follow a port that was renamed.
			if probesMoved && h.Port == 0 {
				return refuse(w.At(c.Get("ports"), c.Value), fmt.Sprintf("the %s would go back to the port name %q, which %s no longer has", field, h.Get("port").Text(), c),
					"Put that name back in the file, remove, and then rename the port and its probes before you apply.")
			}
		}
	}
	return nil
}
