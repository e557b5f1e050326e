package kubernetes_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster"
	"github.com/shutdownproxy/shutdownproxy/e2e/internal/tier"
)

func TestAnAppThatTrustsLoopbackDoesNotTrustTheRelaysClients(t *testing.T) {
	tier.FullOnly(t)
	t.Parallel()
	image, command := cluster.InstalledProgram(t, "nginx")
	plain := strings.NewReplacer("NGINX_IMAGE", image, "NGINX_COMMAND", strings.Join(command, ", ")).Replace(injectFixture(t, "loopback-trust.yaml"))
	injected := cluster.PipeThrough(t, plain, "inject", "--drain=relay", "--image", cluster.ProductImage(t))
	for name, c := range map[string]struct {
		manifests string
		status    int
	}{
		"bare":          {plain, http.StatusForbidden},
		"injected":      {injected, http.StatusForbidden},
		"from loopback": {cluster.Replace(t, injected, "- sidecar\n", "- sidecar\n            - --source=loopback\n"), http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ns := cluster.NewNamespace(t)
			ns.Apply(c.manifests)
			ns.AwaitReady("web", 1)
			url := "http://" + ns.Service("web")
			ns.AwaitOK(url + "/")
			assert.Equal(t, c.status, ns.Get(url+"/private").Status)
		})
	}
}
