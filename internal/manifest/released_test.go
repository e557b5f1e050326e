package manifest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

// released has what earlier versions wrote, and what they were given. Never write those files again.
var released = map[string]string{
	"825900c/deployment.yaml": plain, "825900c/kinds.yaml": "kinds.yaml", "825900c/knative.yaml": "knative.yaml", "825900c/wrapper.yaml": plain,
	"f451273/deployment.yaml": plain, "f451273/kinds.yaml": "kinds.yaml", "f451273/knative.yaml": "knative.yaml", "f451273/wrapper.yaml": plain,
	"f451273/watch.yaml": plain, "f451273/two-containers.yaml": "two-containers.yaml",
}

func TestWhatWasReleasedPassesCheckAndIsRestoredAndInjectedAgain(t *testing.T) {
	for name, original := range released {
		t.Run(name, func(t *testing.T) {
			old, o := fixture(t, name), options{HookToken: "secret", Drain: injector.DrainAuto}
			assert.Empty(t, check(t, old))
			assert.Equal(t, fixture(t, original), remove(t, old))
			again, _, err := tryInject(old, o)
			require.NoError(t, err)
			direct, _ := inject(t, fixture(t, original), o)
			assert.True(t, yamldoc.List(documents(t, direct)...).Equal(yamldoc.List(documents(t, again)...)), again)
			assert.Equal(t, fixture(t, original), remove(t, again))
		})
	}
}

func TestAReleasedPodThatIsPartlyHeldIsFoundAndMended(t *testing.T) {
	old := fixture(t, "f451273/partly-held.yaml")
	findings := check(t, old)
	require.Len(t, findings, 1)
	assert.Contains(t, findings[0].Cause, "only partly held")
	again, _, err := tryInject(old, options{})
	require.NoError(t, err)
	assert.Empty(t, check(t, again))
	assert.Contains(t, podOf(t, again).args(), "--hook-token=secret")
}

func TestAReleasedPodKeepsOptionsThatAreNotGivenAgain(t *testing.T) {
	old := fixture(t, "f451273/wrapper.yaml")
	again, notes, err := tryInject(old, options{})
	require.NoError(t, err)
	assert.Equal(t, old, again)
	assert.Contains(t, notes, "--drain auto")
}

func TestAReleasedRelayStaysWhereAPolicyAdmitsOnlyIt(t *testing.T) {
	_, _, err := tryInject(fixture(t, "f451273/deployment.yaml")+edit(t, policy, "8080", "9741"), options{})
	assert.ErrorContains(t, err, "and not the app's own port 8080")
}
