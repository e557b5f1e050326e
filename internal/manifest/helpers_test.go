package manifest_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/manifest"
	checker "github.com/shutdownproxy/shutdownproxy/internal/manifest/check"
	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
	"github.com/shutdownproxy/shutdownproxy/internal/manifest/yamldoc"
)

type options = injector.Options

func fixture(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(content)
}

// edit replaces the first of each old text, which must be there, with the new one after it.
func edit(t testing.TB, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(t, text, pairs[i])
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return text
}

func load(text string) (*yamldoc.File, *manifest.Set, error) {
	file, err := yamldoc.Read("in.yaml", strings.NewReader(text))
	if err != nil {
		return nil, nil, err
	}
	set, err := manifest.NewSet(file)
	return file, set, err
}

func transform(text string, request injector.Request) (result, notes string, err error) {
	file, set, err := load(text)
	if err != nil {
		return "", "", err
	}
	done, err := request.Rewrite([]*yamldoc.File{file}, set)
	if err != nil {
		return "", "", err
	}
	for _, d := range done.Decisions {
		for _, note := range d.Notes {
			notes += note.String() + "\n"
		}
	}
	return done.Texts[0], notes, nil
}

// tryInject is strict, so that a workload that is left for a fault is an error.
func tryInject(text string, o options) (result, notes string, err error) {
	if o.Image == "" && o.Binary == "" {
		o.Image = "proxy:1"
	}
	if err := o.Validate(); err != nil {
		return "", "", err
	}
	return transform(text, injector.Request{Options: o, Strict: true})
}

func tryRemove(text string) (result, notes string, err error) {
	return transform(text, injector.Request{Remove: true})
}

func remove(t testing.TB, text string) string {
	t.Helper()
	result, _, err := tryRemove(text)
	require.NoError(t, err)
	return result
}

func check(t testing.TB, text string) []checker.Finding {
	t.Helper()
	_, set, err := load(text)
	require.NoError(t, err)
	return checker.Run(set).Findings
}

// inject also holds its result to what is promised of every injection: check
// passes it, injecting again changes nothing, and removal gives back the same bytes.
func inject(t testing.TB, text string, o options) (result, notes string) {
	t.Helper()
	result, notes, err := tryInject(text, o)
	require.NoError(t, err)
	require.NotEqual(t, text, result)
	require.Empty(t, check(t, result))
	again, _, err := tryInject(result, o)
	require.NoError(t, err)
	require.Equal(t, result, again)
	require.Equal(t, text, remove(t, result))
	return result, notes
}

func documents(t testing.TB, text string) []*yamldoc.Value {
	t.Helper()
	file, _, err := load(text)
	require.NoError(t, err)
	return file.Documents
}

// pod is the pod of the first workload that has a template.
type pod struct{ *yamldoc.Value }

func podOf(t testing.TB, text string) pod {
	t.Helper()
	for _, document := range documents(t, text) {
		if spec := document.Get("spec", "template", "spec"); spec != nil {
			return pod{spec}
		}
	}
	require.FailNow(t, "no pod template", text)
	return pod{}
}

func (p pod) app() *yamldoc.Value { return p.Get("containers").Items()[0] }

// proxy is the container with shutdownproxy's image.
func (p pod) proxy() *yamldoc.Value {
	for _, list := range []string{"initContainers", "containers"} {
		for _, c := range p.Get(list).Items() {
			if c.Get("name").Text() == "shutdownproxy" {
				return c
			}
		}
	}
	return nil
}

func (p pod) args() []string { return words(p.proxy().Get("args")) }

func words(list *yamldoc.Value) (all []string) {
	for _, item := range list.Items() {
		all = append(all, item.Text())
	}
	return all
}

func asJSON(v *yamldoc.Value) string {
	if v == nil {
		return "null"
	}
	text, _ := v.MarshalJSON()
	return string(text)
}

// lineOf is the number of the first line that holds part.
func lineOf(t testing.TB, text, part string) int {
	t.Helper()
	before, _, found := strings.Cut(text, part)
	require.True(t, found, part)
	return strings.Count(before, "\n") + 1
}

// These build on testdata/deployment.yaml.
const (
	podField = "      containers:\n"
	appField = "          resources:\n"
)

func inPod(line string) string { return "      " + line + "\n" + podField }
func inApp(line string) string { return "          " + line + "\n" + appField }

func web(t testing.TB, pairs ...string) string {
	t.Helper()
	return edit(t, fixture(t, "deployment.yaml"), pairs...)
}
