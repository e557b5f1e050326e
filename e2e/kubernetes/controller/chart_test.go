package controller_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/chart"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/renderer"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestTheChartNeedsBothImagesAndKeepsAKSFromItsWebhook(t *testing.T) {
	user, render := renderer.NewUser(t), "helm template "+chart.Folder+" --set "
	for given, missing := range map[string]string{"controller.image=c": "set image to", "image=i": "set controller.image to"} {
		_, said, err := user.Try(product.Root(t), render+given)
		require.Error(t, err)
		assert.Contains(t, said, missing)
	}
	assert.Contains(t, user.Must(product.Root(t), render+"image=i,controller.image=c"), `admissions.enforcer/disabled: "true"`)
}

func TestAnImageThatCannotRunIsGivenToNoPod(t *testing.T) {
	tier.FullOnly(t)
	// With no route out, the cluster can pull nothing.
	const mistyped, quickly = "e2e.test/shutdownproxy:mistyped", "imageCheckSeconds=10"
	images, r := chart.Images(t), chart.New(t)
	require.ErrorContains(t, r.TryUpgrade(chart.Folder, append(images, "--install", "--set", quickly+",image="+mistyped)...), "pull-and-run-image")
	assert.Empty(t, r.Kubectl("get", "deployments,mutatingwebhookconfiguration", "--selector", "app.kubernetes.io/name="+name, "-o", "name"))

	t.Log("on the host's network, with ports of its own")
	r.Upgrade(append(images, "--install", "--set", "imageCheckSeconds=60,controller.replicas=1,controller.hostNetwork=true",
		"--set", "controller.ports.webhook=19443,controller.ports.metrics=19080,controller.ports.health=19081")...)
	r.AwaitServing()
	assert.Equal(t, r.Kubectl("get", "nodes", "-o", "jsonpath={.items[0].status.addresses[0].address}"), r.AwaitReady(name, 1)[0].Status.PodIP)
	r.Upgrade("--set", "controller.hostNetwork=false")
	r.AwaitServing()

	for values, failed := range map[string]string{
		quickly + ",image=" + mistyped:            "pull-and-run-image",
		quickly + ",controller.image=" + mistyped: "pull-and-run-controller-image",
	} {
		require.ErrorContains(t, r.TryUpgrade(chart.Folder, "--set", values), failed)
		assert.Contains(t, chart.Admitted(r.Namespace, chart.LonePod), cluster.ProductImage(t))
	}

	t.Log("without Helm's hooks, the new replica never starts")
	r.Upgrade("--no-hooks", "--set", "image="+mistyped)
	require.Eventually(t, func() bool {
		reasons, _ := r.Try("", "get", "pods", "--selector", "app="+name, "-o", "jsonpath={..initContainerStatuses..waiting.reason}")
		return reasons == "ErrImagePull" || reasons == "ImagePullBackOff"
	}, waitTimeout, pollPeriod)
	assert.Contains(t, chart.Admitted(r.Namespace, chart.LonePod), cluster.ProductImage(t))
}

func TestPodsThatLackTheirRulesAreNamedAndFleetDefaultsApply(t *testing.T) {
	tier.FullOnly(t)
	c := install(t, "--set", "controller.replicas=1,defaults.flags=--min-wait=7s")
	c.Kubectl("delete", "daemonset", chart.Agent, "--cascade=foreground")
	a := protectedNamespace(t)
	pod := a.start(web(t, ""))
	assert.Contains(t, a.sidecarArgs(pod), "--min-wait=7s")
	assert.Contains(t, a.awaitWarnings("RulesMissing")[0], pod.Name())
	assert.Eventually(t, func() bool {
		table, _ := a.Try("", "get", "drainreports", "-o", "wide")
		return strings.Contains(table, pod.Name())
	}, waitTimeout, pollPeriod)
	require.ErrorContains(t, c.TryUpgrade(chart.Folder, "--set", "defaults.flags=--min-wiat=7s"), "pull-and-run-controller-image")
}
