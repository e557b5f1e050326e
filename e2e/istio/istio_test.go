// Package istio_test runs Istio's own injector over what inject writes. It is a module of its own, since Istio takes minutes to build.
package istio_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"istio.io/istio/operator/pkg/render"
	"istio.io/istio/pilot/pkg/features"
	"istio.io/istio/pkg/config/mesh"
	"istio.io/istio/pkg/kube/inject"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const (
	pod = `apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web%s}
spec:
  containers:
    - name: web
      image: web
      ports: [{name: http, containerPort: 8080}]
      readinessProbe: {httpGet: {path: /ready, port: http}}
`
	shown     = `, sidecar.istio.io/inject: "true"`
	agentPort = 15020
)

// injector returns Istio's, with the settings of a default installation.
func injector(t *testing.T) func(string) *corev1.Pod {
	sets, _, err := render.GenerateManifest(nil, []string{"profile=minimal"}, false, nil, nil)
	require.NoError(t, err)
	settings := map[string]string{}
	for _, set := range sets {
		for _, object := range set.Manifests {
			if data, ok := object.Object["data"].(map[string]any); ok {
				for key, value := range data {
					settings[object.GetName()+"/"+key] = fmt.Sprint(value)
				}
			}
		}
	}
	config, err := inject.UnmarshalConfig([]byte(settings["istio-sidecar-injector/config"]))
	require.NoError(t, err)
	values, err := inject.NewValuesConfig(settings["istio-sidecar-injector/values"])
	require.NoError(t, err)
	meshConfig, err := mesh.ApplyMeshConfigDefaults(settings["istio/mesh"])
	require.NoError(t, err)
	return func(manifest string) *corev1.Pod {
		result, err := inject.IntoObject(nil, config.Templates, values, "", meshConfig, decode(t, manifest), func(warning string) { t.Error(warning) })
		require.NoError(t, err)
		return result.(*corev1.Pod)
	}
}

func decode(t *testing.T, manifest string) (p *corev1.Pod) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest), &p))
	return p
}

func encode(t *testing.T, p *corev1.Pod) string {
	text, err := yaml.Marshal(p)
	require.NoError(t, err)
	return string(text)
}

// neverStarts reports whether a probe that gates the pod's start goes to an agent that starts after it.
func neverStarts(p *corev1.Pod) bool {
	for _, c := range p.Spec.InitContainers {
		if c.Name == inject.ProxyContainerName {
			return false
		}
		if c.StartupProbe != nil && c.StartupProbe.HTTPGet.Port.IntValue() == agentPort {
			return true
		}
	}
	return false
}

func variable(c *corev1.Container, name string) string {
	return c.Env[slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })].Value
}

func exemptPorts(p *corev1.Pod) []string {
	args := inject.FindContainerFromPod("istio-init", p).Args
	return strings.Split(args[slices.Index(args, "-d")+1], ",")
}

func TestWhatInjectWritesWorksUnderBothKindsOfProxy(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "shutdownproxy")
	said, err := exec.Command("go", "build", "-C", "../..", "-o", binary, "./cmd/shutdownproxy").CombinedOutput()
	require.NoError(t, err, string(said))
	run := func(manifest string, args ...string) (string, error) {
		cmd := exec.Command(binary, args...)
		cmd.Stdin = strings.NewReader(manifest)
		printed, err := cmd.Output()
		return string(printed), err
	}
	withOurs := func(manifest string) string {
		injected, err := run(manifest, "inject", "--strict", "--image=shutdownproxy", "--hook-token=kept")
		require.NoError(t, err)
		return injected
	}
	istio := injector(t)

	for _, native := range []bool{false, true} {
		t.Run(fmt.Sprint("native ", native), func(t *testing.T) {
			if features.EnableNativeSidecars = features.NativeSidecarModeDisabled; native {
				features.EnableNativeSidecars = features.NativeSidecarModeEnabled
			}
			p := istio(withOurs(fmt.Sprintf(pod, shown)))
			proxy, app, sidecar := inject.FindSidecar(p), inject.FindContainerFromPod("web", p), inject.FindContainerFromPod("shutdownproxy", p)
			require.NotNil(t, proxy.RestartPolicy, "the proxy is a native sidecar, whatever the mesh's default")
			assert.Equal(t, "shutdownproxy", p.Spec.InitContainers[len(p.Spec.InitContainers)-1].Name, "so it stops after ours")
			assert.Contains(t, sidecar.Args, "--watch=8080")

			// The hooks now go to Istio's agent, which passes on their headers, and must wait for as long as they take.
			var calls inject.KubeAppProbers
			require.NoError(t, json.Unmarshal([]byte(variable(proxy, "ISTIO_KUBE_APP_PROBERS")), &calls))
			for target, c := range map[string]*corev1.Container{"/prestop/hold?container=web": app, "/prestop": sidecar} {
				hook := c.Lifecycle.PreStop.HTTPGet
				require.Equal(t, agentPort, hook.Port.IntValue())
				assert.Equal(t, "kept", hook.HTTPHeaders[0].Value)
				assert.Equal(t, target, calls[hook.Path].HTTPGet.Path)
				assert.Equal(t, 9740, calls[hook.Path].HTTPGet.Port.IntValue())
				assert.Zero(t, calls[hook.Path].TimeoutSeconds)
			}

			unshown := withOurs(fmt.Sprintf(pod, ""))
			assert.False(t, neverStarts(istio(unshown)), "where only the namespace shows the mesh")
			assert.Contains(t, exemptPorts(decode(t, withOurs(encode(t, istio(fmt.Sprintf(pod, shown)))))), "9740", "where Istio has had the pod first")

			gated := strings.NewReplacer("restartPolicy: Always", "restartPolicy: Always\n      startupProbe: {httpGet: {path: /ping, port: 9740}}", "{app: web}", "{app: web"+shown+"}").Replace(unshown)
			assert.Equal(t, !native, neverStarts(istio(gated)), "a startup probe shows the hazard")
			found, err := run(gated, "check")
			require.Error(t, err)
			assert.Contains(t, found, "[startup-probe]")
		})
	}
}
