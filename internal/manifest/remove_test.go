package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

// The files in testdata/format-1 stand for manifests that users have now. Never write them again.
func TestFormat1StaysRestorable(t *testing.T) {
	injected := fixture(t, "format-1/injected.yaml")
	for _, op := range []string{"create", "add", "set", "point", "wrap"} {
		require.Contains(t, injected, `"op":"`+op+`"`)
	}
	assert.Equal(t, fixture(t, "format-1/original.yaml"), remove(t, injected))
}

// Both files are what kubectl get -o yaml printed, with the API server's defaults and order.
func TestWhatTheAPIServerReturnsIsRestored(t *testing.T) {
	restored := remove(t, fixture(t, "format-1/live-injected.yaml"))
	want := documents(t, fixture(t, "format-1/live-original.yaml"))[0].Get("spec")
	assert.JSONEq(t, asJSON(want), asJSON(documents(t, restored)[0].Get("spec")))
}

func TestWhatTheAPIServerReturnsIsInjected(t *testing.T) {
	got, _ := inject(t, fixture(t, "format-1/live-original.yaml"), options{})
	assert.Contains(t, podOf(t, got).args(), "--grace=60s")
}

func TestEditsMadeSinceTheInjectionSurviveRemoval(t *testing.T) {
	edits := []string{
		"shop/web:1.4", "shop/web:2.0",
		"replicas: 2", "replicas: 9 # for the sale",
		"          env:\n", "          env:\n            - {name: NEW, value: x}\n",
		"          ports:\n", "          ports:\n            - {name: debug, containerPort: 6060}\n",
		"periodSeconds: 5", "periodSeconds: 7",
		"--verbose", "--quiet",
		podField + "        - name: app", podField + "        - {name: logs, image: logs}\n        - name: renamed",
	}
	for _, form := range forms {
		for _, variable := range []string{"", "PORT"} {
			injected, _ := inject(t, web(t), options{Form: form, AppPortEnv: variable})
			injected = strings.ReplaceAll(injected, "--grace=60s", "--grace=61s")
			assert.Equal(t, web(t, edits...), remove(t, edit(t, injected, edits...)), "%s %s", form, variable)
		}
	}
}

func TestWhatTheUserPutInOurPlacesStays(t *testing.T) {
	got, notes, err := tryRemove(edit(t, fixture(t, "f451273/deployment.yaml"),
		"terminationGracePeriodSeconds: 60\n", "terminationGracePeriodSeconds: 90\n",
		"      annotations:\n", "      annotations:\n        team: shop\n",
		"      initContainers:\n", "      initContainers:\n        - {name: migrate, image: m}\n",
		"          lifecycle:\n", "          lifecycle:\n            postStart: {sleep: {seconds: 1}}\n",
		"path: /livez\n              port: 9740", "path: /alive\n              port: 6060"))
	require.NoError(t, err)
	p := podOf(t, got)
	assert.Equal(t, 90, p.Get("terminationGracePeriodSeconds").IntOr(0))
	assert.JSONEq(t, `[{"name": "migrate", "image": "m"}]`, asJSON(p.Get("initContainers")))
	assert.JSONEq(t, `{"postStart": {"sleep": {"seconds": 1}}}`, asJSON(p.app().Get("lifecycle")))
	assert.JSONEq(t, `{"httpGet": {"path": "/alive", "port": 6060}}`, asJSON(p.app().Get("livenessProbe")))
	assert.Contains(t, got, "      annotations:\n        team: shop\n    spec:")
	assert.Contains(t, notes, "spec/terminationGracePeriodSeconds was changed after the injection")
	assert.Contains(t, notes, "app/livenessProbe was changed after the injection")
}

func TestRemovalFinishesWhatWasBegunByHand(t *testing.T) {
	halfDone, _, _ := strings.Cut(fixture(t, "f451273/deployment.yaml"), "      initContainers:")
	halfDone += "# The end.\n"
	require.NotEmpty(t, check(t, halfDone))
	assert.Equal(t, web(t), remove(t, halfDone))
}

func TestRemovalAllowsForKnativesDefaults(t *testing.T) {
	rename := []string{"- image: shop", "- name: user-container\n          image: shop"}
	injected, _ := inject(t, fixture(t, "knative.yaml"), options{})
	injected = edit(t, injected, "- containerPort: 9741\n", "- containerPort: 9741\n              protocol: TCP\n")
	assert.Equal(t, edit(t, fixture(t, "knative.yaml"), rename...), remove(t, edit(t, injected, rename...)))
}

func TestRemovalLeavesAPlainManifestAlone(t *testing.T) {
	got, notes, err := tryRemove(web(t))
	require.NoError(t, err)
	assert.Equal(t, web(t), got)
	assert.Contains(t, notes, "has no shutdownproxy")
}

func TestAnUnsafeRemovalIsRefused(t *testing.T) {
	for want, edits := range map[string][]string{
		"sends to port 9741 of Deployment/web, which closes": {"targetPort: http", "targetPort: 9741"},
		"sends to port 9740":                                   {"targetPort: http", "targetPort: http\n    - {port: 9740}"},
		"the startupProbe of container app":                    {appField, inApp("startupProbe: {httpGet: {path: /livez, port: 9740}}")},
		"container drain still runs":                           {"- name: shutdownproxy", "- name: drain"},
		"relayed port 9741 to 8080, and that has been changed": {"--upstream=:8080", "--upstream=3000"},
		"sends to port 7000":                                   {"- sidecar\n", "- sidecar\n            - --route=7000=7001\n", "targetPort: http", "targetPort: http\n    - {port: 7000}"},
		"without the annotation":                               {"shutdownproxy/restore", "other"},
		"has format 4, from a newer":                           {`"format":1`, `"format":4`},
		"is damaged (invalid character":                        {`"changes":`, `"changes"`},
		"is damaged (unknown op \"teleport\")":                 {`"op":"add"`, `"op":"teleport"`},
		"is damaged (its format or ports are m":                {`"ports":[9740,9741],`, ``},
	} {
		_, _, err := tryRemove(edit(t, fixture(t, "f451273/deployment.yaml"), edits...))
		var refusal *injector.Refusal
		require.ErrorAs(t, err, &refusal, want)
		assert.Contains(t, refusal.Error(), want)
	}
}

func TestARenamedPortGetsTheAppsNumberBack(t *testing.T) {
	// Without the Service, as from kubectl get deployment, nothing else would show the mistake.
	before := web(t, "kind: Service", "kind: Other", "port: http\n          readinessProbe", "port: 8080\n          readinessProbe")
	injected, _ := inject(t, before, relayOnly)
	assert.Equal(t, edit(t, before, "- name: http", "- name: web"), remove(t, edit(t, injected, "- name: http", "- name: web")))
}

func TestAKnativePortNamedSinceKeepsItsProtocol(t *testing.T) {
	injected, _ := inject(t, fixture(t, "knative.yaml"), options{})
	got := remove(t, edit(t, injected, "- containerPort: 9741\n", "- containerPort: 9741\n              name: h2c\n"))
	assert.JSONEq(t, `[{"containerPort": 8080, "name": "h2c"}]`, asJSON(podOf(t, got).app().Get("ports")))
}

func TestRemovalRefusesToRestoreAProbeToANameThatHasGone(t *testing.T) {
	_, _, err := tryRemove(edit(t, fixture(t, "f451273/deployment.yaml"), "- name: http", "- name: web", "targetPort: http", "targetPort: web"))
	assert.ErrorContains(t, err, `the livenessProbe would go back to the port name "http"`)
}

func TestRemovalRefusesWhereAPolicyAdmitsOnlyTheRelay(t *testing.T) {
	injected := fixture(t, "f451273/deployment.yaml")
	_, _, err := tryRemove(injected + edit(t, policy, "port: 8080", "port: 9741"))
	require.ErrorContains(t, err, "and not the app's own port 8080")
	remove(t, injected+edit(t, policy, "{port: 8080}", "{port: 8080}, {port: 9741}"))
}
