package supervise

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// Children are tested through the whole program in cmd/shutdownproxy, and app containers on a real kubelet in e2e/kubernetes.

func TestAContainerIsKnownByTheMountOfItsTerminationLog(t *testing.T) {
	const run = "/var/lib/kubelet/pods/0a1b/containers/app/5f3c"
	mounts := []byte("10 1 0:1 / / rw - overlay overlay rw,lowerdir=/containers/other/1\n" +
		"11 10 8:1 /var/lib/kubelet/pods/0a1b/volumes/kubernetes.io~empty-dir/x /containers/other/2 rw - ext4 /dev/a rw\n" +
		"12 10 8:1 " + run + " /tmp/moved-log rw - ext4 /dev/a rw\n")
	assert.Equal(t, run, runInMounts(mounts, "app"))
	for _, name := range []string{"ap", "other", "5f3c", ""} {
		assert.Empty(t, runInMounts(mounts, name), name)
	}
}

func TestAnotherPodsContainerOfTheSameNameIsNotOurs(t *testing.T) {
	own := []byte("12 10 8:1 /var/lib/kubelet/pods/0a1b/containers/shutdownproxy/77 /dev/termination-log rw - ext4 /dev/a rw\n")
	assert.True(t, inSamePod("/var/lib/kubelet/pods/0a1b/containers/app/5f3c", own))
	assert.False(t, inSamePod("/var/lib/kubelet/pods/9e9e/containers/app/5f3c", own))
}
