package kubernetes_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
)

const startingPod = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  terminationGracePeriodSeconds: 30
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  %[2]s
  containers:
    - name: app
      image: shutdownproxy-example:dev
      ports: [{name: http, containerPort: 8080}]
      livenessProbe: {httpGet: {path: /healthz, port: http}}
      readinessProbe: {httpGet: {path: /healthz, port: http}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

// Another app, as a native sidecar with no probe, shows what the kubelet takes for any.
const anySidecar = `initContainers:
    - name: other
      image: shutdownproxy-example:dev
      restartPolicy: Always
      env: [{name: PORT, value: "8090"}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`

// BenchmarkStart gives the median of what each form adds, within a round, to the time from a pod's creation until it is Ready.
func BenchmarkStart(b *testing.B) {
	const rounds = 7
	forms := []struct {
		name, more string
		inject     []string
	}{
		{name: "bare"},
		{name: "any-native", more: anySidecar},
		{name: "native-relay", inject: []string{"--form", "native", "--drain", "relay"}},
		{name: "native-watch", inject: []string{"--form", "native", "--drain", "watch"}},
		{name: "ordinary-watch", inject: []string{"--form", "sidecar", "--drain", "watch"}},
	}
	n := cluster.NewNamespace(b)
	took := make([][rounds]time.Duration, len(forms))
	for round := range rounds {
		for turn := range forms {
			i := (turn + round) % len(forms)
			name := fmt.Sprint(forms[i].name, "-", round)
			manifest := cluster.WithImages(b, fmt.Sprintf(startingPod, name, forms[i].more))
			if forms[i].inject != nil {
				manifest = cluster.PipeThrough(b, manifest, append([]string{"inject", "--image", cluster.ProductImage(b)}, forms[i].inject...)...)
			}
			// The kubelet polls containers once a second. Without this, each pod would be made just after a poll.
			time.Sleep(time.Second * time.Duration(round) / rounds)
			n.Apply(manifest)
			created := time.Now()
			n.AwaitReady(name, 1)
			took[i][round] = time.Since(created)
		}
	}
	for i, form := range forms {
		times, unit := took[i], "s-bare"
		for round := 0; i > 0 && round < rounds; round++ {
			times[round], unit = times[round]-took[0][round], "s-added-"+form.name
		}
		slices.Sort(times[:])
		b.Logf("%s: from %v to %v", unit, times[0].Round(time.Millisecond), times[rounds-1].Round(time.Millisecond))
		b.ReportMetric(times[rounds/2].Seconds(), unit)
	}
	b.ReportMetric(0, "ns/op")
}
