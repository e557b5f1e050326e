package kubernetes_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/product"
)

func TestALiveRehearsalFailsAPlainDeploymentAndPassesAnInjectedOne(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		code int
		lost string
	}{"plain": {1, `[1-9]\d*`}, "injected": {0, "0"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			manifests := cluster.WithImages(t, injectFixture(t, "deployment.yaml"))
			if name == "injected" {
				manifests = cluster.PipeThrough(t, manifests, "inject", "--drain=relay", "--image", cluster.ProductImage(t), "--", "--stream-grace=1s", "--stream-spread=1s")
			}
			web := startLiveService(t, manifests)
			web.setMinReadySeconds("0")
			// Waiting for the old pods to go takes less than the default --settle.
			rollout := fmt.Sprintf("k='kubectl --namespace %s'; $k rollout restart deploy/web && $k rollout status deploy/web --timeout 2m && $k wait --for delete --timeout 2m pod/%s pod/%s",
				web.Name, web.pods[0].Name(), web.pods[1].Name())

			cmd := cluster.OnNode(t, product.Binary(t), "rehearse", "--target", "http://"+web.address+"/echo?delay=250ms", "--method", "POST",
				"--clients", "new,keep-alive,http2,grpc=/example.Echo/Echo,websocket=/ws", "--during", rollout, "--settle", "1s")
			output, err := cmd.CombinedOutput()
			require.NotNil(t, cmd.ProcessState, "%v", err)
			t.Logf("%s", output)
			assert.Equal(t, want.code, cmd.ProcessState.ExitCode())
			assert.Regexp(t, `(?m)^  live +[1-9]\d* +`+want.lost+` `, string(output))
		})
	}
}
