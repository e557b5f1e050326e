package supervise

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// run is one run of a container. The kubelet mounts each run's termination log from a new file, at
// pods/UID/containers/NAME/ID. That mount is the only trace of a container's name that the others can read.
type run struct {
	// pod is the device and the path of the pod's folder.
	pod, name, id string
}

// mountinfo gives a mount's source relative to its own filesystem, which may begin at the pod's folder or anywhere
// above it. So that folder is known by its parent's name, or else by the form of a UID.
var terminationLog = lazy.Regexp(`^(.*/(?:pods/[^/]+|[0-9a-f-]{32,36}))/containers/([^/]+)/([0-9a-f]+)$`)

// runsIn returns each mount of a mountinfo file that looks like a termination log. A volume's path can look the same.
func runsIn(mountinfo string) (runs []run) {
	const deviceField, rootField = 2, 3
	for line := range strings.Lines(mountinfo) {
		if fields := strings.Fields(line); len(fields) > rootField {
			if m := terminationLog().FindStringSubmatch(fields[rootField]); m != nil {
				runs = append(runs, run{fields[deviceField] + m[1], m[2], m[3]})
			}
		}
	}
	return runs
}

// otherRun returns the run that is another container's of our own pod. With hostPID, other pods' containers of the
// same name are in sight too, so a process that does not know its own pod finds none.
func otherRun(theirs, own []run) (run, bool) {
	for _, each := range theirs {
		if !slices.Contains(own, each) && slices.ContainsFunc(own, func(ours run) bool { return ours.pod == each.pod }) {
			return each, true
		}
	}
	return run{}, false
}

// identity is what /proc shows of a process's container. A field that cannot be read is empty.
type identity struct {
	// runs is empty after chroot, since mountinfo lists only the mounts below a process's root.
	runs []run
	// Only the process's own user can read mountNamespace and root. Anyone can read cgroups.
	mountNamespace, root, cgroups string
}

func identityOf(pid int) identity {
	folder := "/proc/" + strconv.Itoa(pid)
	mounts, _ := os.ReadFile(folder + "/mountinfo")
	cgroups, _ := os.ReadFile(folder + "/cgroup")
	namespace, _ := os.Readlink(folder + "/ns/mnt")
	root, _ := os.Readlink(folder + "/root")
	return identity{runsIn(string(mounts)), namespace, root, string(cgroups)}
}

func (id identity) chrooted() bool { return id.root != "" && id.root != "/" }

// sameContainer says no when it cannot tell.
func (id identity) sameContainer(other, own identity) bool {
	if id.mountNamespace != "" && other.mountNamespace != "" {
		return id.mountNamespace == other.mountNamespace && id.mountNamespace != own.mountNamespace
	}
	// If we are in that cgroup too, then this runtime does not give each container its own.
	return id.cgroups != "" && id.cgroups == other.cgroups && id.cgroups != own.cgroups
}

// inSamePod goes by cgroups, of which a pod has one with a child for each container. It says no when it cannot tell.
func (id identity) inSamePod(own identity) bool {
	theirs, ours := strings.Fields(id.cgroups), strings.Fields(own.cgroups)
	return len(ours) > 0 && slices.EqualFunc(theirs, ours, func(a, b string) bool { return a == b || parentCgroup(a) == parentCgroup(b) })
}

// parentCgroup takes a line of /proc/PID/cgroup. In a cgroup namespace our own is "/", and its siblings are "/../NAME".
func parentCgroup(line string) string {
	if strings.HasSuffix(line, ":/") {
		return line + ".."
	}
	return line[:max(0, strings.LastIndex(line, "/"))]
}
