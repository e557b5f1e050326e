package manifest_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	checker "github.com/shutdownproxy/shutdownproxy/internal/manifest/check"
	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

var samples = []string{
	"deployment.yaml", "deployment.json", "deployment-injected.yaml", "knative.yaml", "kinds.yaml", "anchors.yaml",
	"format-1/injected.yaml", "check/sidecar.yaml", "check/wrapper.yaml",
}

// refusedOrRestored lets any command refuse a text. None may panic, and what is injected must come back.
func refusedOrRestored(t *testing.T, text string, form injector.Form) {
	if _, set, err := load(text); err == nil {
		checker.Run(set)
	}
	_, _, _ = tryRemove(text)
	got, _, err := tryInject(text, options{Form: form})
	if err != nil || strings.Contains(text, "shutdownproxy") || got == text {
		return
	}
	restored, _, err := tryRemove(got)
	require.NoError(t, err, text)
	require.True(t, slices.EqualFunc(documents(t, text), documents(t, restored), (*yamldoc.Value).Equal), "%s\nbecame\n%s", text, restored)
}

func TestAManifestWithAnyLineDamagedIsRefusedOrRestored(t *testing.T) {
	value := regexp.MustCompile(`: .*`)
	for _, name := range samples {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lines := strings.Split(fixture(t, name), "\n")
			for i, line := range lines {
				for j, damaged := range []string{"", value.ReplaceAllString(line, []string{":", ": []", ": 0"}[i%3])} {
					if damaged != line {
						refusedOrRestored(t, strings.Join(slices.Concat(lines[:i], []string{damaged}, lines[i+1:]), "\n"), forms[(i+j)%len(forms)])
					}
				}
			}
		})
	}
}

func FuzzAnyTextIsRefusedOrRestored(f *testing.F) {
	for i, name := range samples {
		f.Add(fixture(f, name), uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, form uint8) { refusedOrRestored(t, text, forms[int(form)%len(forms)]) })
}
