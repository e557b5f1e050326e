package cluster

import "os/exec"

// Command returns a kubectl command in the namespace, for a caller that needs its pipes.
func (n *Namespace) Command(args ...string) *exec.Cmd { return n.command(args...) }

// FirstSeen returns the earliest state of the named pod that matches. The pod must have had one.
func (n *Namespace) FirstSeen(what, name string, matches func(Pod) bool) Pod {
	n.t.Helper()
	events, _, _ := n.pods.snapshot()
	for _, event := range events {
		if event.Object.Name() == name && matches(event.Object) {
			return event.Object
		}
	}
	n.t.Fatalf("%s has never been %s", name, what)
	return Pod{}
}
