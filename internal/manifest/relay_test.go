package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	injector "github.com/shutdownproxy/shutdownproxy/internal/manifest/inject"
)

func TestANamedPortMovesToTheRelayAndNoServiceChanges(t *testing.T) {
	for _, form := range forms {
		got, _ := inject(t, web(t, appField, inApp("startupProbe: {tcpSocket: {port: http}}")), options{Form: form, Drain: injector.DrainRelay})
		app := podOf(t, got).app()
		assert.True(t, documents(t, got)[0].Equal(documents(t, web(t))[0]))
		assert.JSONEq(t, `{"name": "http", "containerPort": 9741}`, asJSON(app.Get("ports").Items()[0]))
		assert.Contains(t, got, "--listen=:9741")
		assert.Contains(t, got, "--upstream=:8080")
		assert.Equal(t, "8080", app.Get(strings.Fields("startupProbe tcpSocket port")...).Text(), "it must still see the app itself")
	}
}

func TestANumericPortStaysAndTheAppMoves(t *testing.T) {
	for name, env := range map[string]string{
		"unset":          "",
		"set":            "            - {name: SERVER_PORT, value: \"8080\"}\n",
		"set elsewhere":  "            - name: SERVER_PORT\n              valueFrom: {configMapKeyRef: {name: web, key: port}}\n",
		"set twice over": "            - {name: SERVER_PORT, value: \"1\"}\n            - {name: SERVER_PORT, value: \"8080\"}\n",
	} {
		t.Run(name, func(t *testing.T) {
			before := web(t, "targetPort: http", "targetPort: 8080", "          env:\n", "          env:\n"+env)
			got, _, err := tryInject(before, options{AppPortEnv: "SERVER_PORT"})
			require.NoError(t, err)
			p := podOf(t, got)
			assert.Contains(t, got, "targetPort: 8080")
			assert.Contains(t, got, "containerPort: 8080")
			assert.Contains(t, asJSON(p.app().Get("env")), `{"name":"SERVER_PORT","value":"9741"}`)
			assert.Subset(t, p.args(), []string{"--listen=:8080", "--upstream=:9741"})
			assert.Equal(t, "9741", p.app().Get("livenessProbe", "httpGet", "port").Text(), "it must still see the app itself")
			assert.Empty(t, check(t, got))
			assert.JSONEq(t, asJSON(podOf(t, before).Value), asJSON(podOf(t, remove(t, got)).Value))
		})
	}
}

func TestThePortThatAVariableSetsIsNeverGuessed(t *testing.T) {
	management := web(t, "targetPort: http", "targetPort: http\n    - {port: 8081}")
	_, _, err := tryInject(management, options{AppPortEnv: "SERVER_PORT", Drain: injector.DrainRelay})
	require.ErrorContains(t, err, "nothing shows which port SERVER_PORT sets")
	got, _ := inject(t, management, options{AppPortEnv: "MANAGEMENT_SERVER_PORT", Ports: []string{"8081", "http"}})
	assert.Subset(t, podOf(t, got).args(), []string{"--listen=:8081", "--upstream=:9741", "--route=9742=:8080"})
}

func TestAVariableThatTheAppDoesNotDeclareIsNoted(t *testing.T) {
	_, notes := inject(t, web(t), options{AppPortEnv: "PORT"})
	assert.Contains(t, notes, "does not declare PORT")
}

func TestARelaysFlagsFollowTheManifest(t *testing.T) {
	const secondPort = "            - {name: admin, containerPort: 9000}\n          env:\n"
	for name, c := range map[string]struct {
		edits    []string
		variable string
		want     string
	}{
		"a port that no Service uses": {edits: pair("          env:\n", secondPort), want: "--watch=9000"},
		"two ports":                   {edits: pair("          env:\n", secondPort, "targetPort: http", "targetPort: http\n    - {port: 9000, targetPort: admin}"), want: "--route=9742=:9000"},
		"a server that speaks first":  {edits: pair("- port: 80\n", "- port: 80\n      appProtocol: mysql\n"), want: "--protocol=tcp"},
		"a second port by number": {
			edits: pair("targetPort: http", "targetPort: 8080\n    - {port: 9000}", "          env:\n", "          env:\n            - {name: PORT, value: '8080'}\n"), variable: "PORT", want: "--watch=9000",
		},
		"a privileged port": {edits: pair("targetPort: http", "targetPort: 80", "containerPort: 8080", "containerPort: 80"), variable: "PORT", want: "name: net.ipv4.ip_unprivileged_port_start"},
	} {
		got, _ := inject(t, web(t, c.edits...), options{Drain: injector.DrainRelay, AppPortEnv: c.variable})
		assert.Contains(t, got, c.want, name)
	}
}

func TestARelayIsRefusedWhereAPolicyNamesThePortsNumber(t *testing.T) {
	const callers = "podSelector: {matchLabels: {app: shop}}, egress: "
	for name, more := range map[string]string{
		"ingress":                     policy,
		"egress to these pods":        networkPolicy(callers + "[{to: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: 8080}]}]"),
		"a range to anywhere":         networkPolicy(callers + "[{ports: [{port: 8000, endPort: 9000}]}]"),
		"the relay for other peers":   policy + "    - {from: [{podSelector: {matchLabels: {a: b}}}], ports: [{port: 9741}]}\n",
		"the relay in another kind":   policy + cilium("web", "{port: '9741'}"),
		"the relay for UDP":           policy + "    - ports: [{port: 9741, protocol: UDP}]\n",
		"Cilium":                      cilium("web", "{port: '8080'}"),
		"Calico":                      object("projectcalico.org/v3", "NetworkPolicy", "spec: {selector: all(), ingress: [{destination: {ports: ['8000:8100']}}]}"),
		"Istio's AuthorizationPolicy": object("security.istio.io/v1", "AuthorizationPolicy", "spec: {action: DENY, rules: [{to: [{operation: {ports: ['8080']}}]}]}"),
		"Istio's PeerAuthentication":  object("security.istio.io/v1", "PeerAuthentication", "spec: {portLevelMtls: {8080: {mode: DISABLE}}}"),
	} {
		_, _, err := tryInject(web(t, podLabels, annotated("sidecar.istio.io/inject: 'false'"))+more, relayOnly)
		require.ErrorContains(t, err, "this policy names port 8080", name)
		inject(t, web(t)+more, options{})
	}
}

func TestAPolicyThatStillAdmitsTheRelayIsNoObstacle(t *testing.T) {
	const egress = "podSelector: {matchLabels: {app: shop}}, egress: [{to: [{podSelector: {%s}}], ports: [%s]}]"
	for name, more := range map[string]string{
		"by name":              edit(t, policy, "port: 8080", "port: http"),
		"a range":              edit(t, policy, "port: 8080", "port: 8080, endPort: 9999"),
		"other pods":           edit(t, policy, "operator: In", "operator: NotIn"),
		"a second rule":        policy + "    - ports: [{port: 9741}]\n",
		"a second policy":      policy + edit(t, policy, "8080", "9741"),
		"the name beside it":   edit(t, policy, "{port: 8080}", "{port: 8080}, {port: http}"),
		"egress by name":       networkPolicy(fmt.Sprintf(egress, "", "{port: http}")),
		"egress to other pods": networkPolicy(fmt.Sprintf(egress, "matchLabels: {app: cart}", "{port: 8080}")),
		"egress, twice":        networkPolicy(fmt.Sprintf(egress, "", "{port: 8080}")) + networkPolicy(fmt.Sprintf(egress, "", "{port: 9741}")),
		"Cilium, both numbers": cilium("web", "{port: '8080'}, {port: '9741'}"),
		"Cilium, other pods":   cilium("shop", "{port: '8080'}"),
	} {
		got, _ := inject(t, web(t)+more, relayOnly)
		assert.Contains(t, podOf(t, got).args(), "--listen=:9741", name)
	}
	inject(t, web(t)+policy, options{AppPortEnv: "PORT"})
}

func TestTheAppOfARelayIsToldFromOtherContainersOnlyByPlainEvidence(t *testing.T) {
	const logger = podField + "        - {name: logs, image: logs, ports: [{name: logs, containerPort: 1}]}\n"
	const both = "targetPort: http\n    - {port: 1, targetPort: logs}"
	for name, c := range map[string]struct {
		edits     []string
		container string
	}{
		"by the Service": {edits: pair(podField, logger)},
		"by annotation":  {edits: pair(podField, logger, "targetPort: http", both, podLabels, annotated("kubectl.kubernetes.io/default-container: app"))},
		"by flag":        {edits: pair(podField, logger, "targetPort: http", both), container: "app"},
	} {
		got, _ := inject(t, web(t, c.edits...), options{Drain: injector.DrainRelay, Container: c.container})
		assert.Subset(t, podOf(t, got).args(), []string{"--upstream=:8080", "--watch=1"}, name)
	}
	_, _, err := tryInject(web(t, podField, logger, "targetPort: http", both), relayOnly)
	assert.ErrorContains(t, err, "--container, one of: logs, app")
}
