package supervise

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func mounts(roots ...string) []run {
	var mountinfo strings.Builder
	for _, root := range roots {
		mountinfo.WriteString("12 10 8:1 " + root + " /somewhere rw - ext4 /dev/a rw\n")
	}
	return runsIn(mountinfo.String())
}

const ourUID, otherUID = "/3f1c2a9e-7b40-4d55-9c0e-5a1d8e6f2b11", "/9e9e9e9e-7b40-4d55-9c0e-5a1d8e6f2b11"

func TestOtherRun_IsOfOurPodWhereverTheKubeletsFilesystemBegins(t *testing.T) {
	for _, pods := range []string{"/var/lib/kubelet/pods", "/pods", "", "/disk/bound-at-pods"} {
		own := mounts(pods + ourUID + "/containers/shutdownproxy/77")
		found, ok := otherRun(mounts(pods+ourUID+"/containers/app/5f3c"), own)
		assert.True(t, ok, pods)
		assert.Equal(t, "app", found.name)
		_, ok = otherRun(mounts(pods+otherUID+"/containers/app/5f3c"), own)
		assert.False(t, ok, "another pod's, under %q", pods)
	}
}

func TestOtherRun_IsNoneForAProcessThatDoesNotKnowItsPod(t *testing.T) {
	_, ok := otherRun(mounts("/pods"+ourUID+"/containers/app/5f3c"), mounts("/"))
	assert.False(t, ok)
}

func TestOtherRun_IsNeverAVolume(t *testing.T) {
	const pod, shared = "/pods" + ourUID, "/srv/pods/all/containers/app/0"
	own := mounts(pod+"/containers/shutdownproxy/77", shared, "/data/containers/shutdownproxy/1")
	for _, volume := range []string{
		shared, "/data/containers/app/1", "/data/containers/app/logs", "/pods" + otherUID + "/containers/app/1",
		pod + "/volumes/kubernetes.io~empty-dir/x/containers/app/1",
	} {
		found, _ := otherRun(mounts(volume, pod+"/containers/worker/5f3c"), own)
		assert.Equal(t, run{"8:1" + pod, "worker", "5f3c"}, found, volume)
	}
}

func TestIdentity_CgroupsShowThePod(t *testing.T) {
	for _, c := range []struct {
		own, other string
		want       bool
	}{
		{"0::/", "0::/../b.scope", true},
		{"0::/", "0::/../../pod2/b.scope", false},
		{"0::/", "0::/../../../system.slice", false},
		{"2:cpu:/pod1/a\n1:misc:/", "2:cpu:/pod1/b\n1:misc:/", true},
		{"2:cpu:/pod1/a\n1:misc:/", "2:cpu:/pod2/b\n1:misc:/", false},
		{"0::/pod1/a", "", false},
		{"", "", false},
	} {
		assert.Equal(t, c.want, identity{cgroups: c.other}.inSamePod(identity{cgroups: c.own}), "%+v", c)
	}
}

func TestIdentity_ACgroupShowsTheContainerUnlessItIsOursToo(t *testing.T) {
	own, app := identity{cgroups: "0::/"}, identity{cgroups: "0::/../b"}
	assert.True(t, app.sameContainer(app, own))
	assert.False(t, app.sameContainer(identity{cgroups: "0::/../c"}, own))
	assert.False(t, own.sameContainer(own, own))
	assert.False(t, identity{}.sameContainer(identity{}, own))
}
