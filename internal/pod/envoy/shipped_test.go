package envoy_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy/standin"
)

func TestTheExampleBootstrapIsValidByEnvoysOwnRules(t *testing.T) {
	text, err := os.ReadFile("../../../examples/envoy/envoy.yaml")
	require.NoError(t, err)
	_, err = standin.ParseBootstrap(text)
	require.NoError(t, err)

	for _, mistake := range []struct{ right, wrong, complaint string }{
		{"port_value: 9901", "port_value: 99010", "PortValue"},
		{"stat_prefix: ingress", `stat_prefix: ""`, "StatPrefix"},
		{"pass_through_mode: true", "", "PassThroughMode"},
		{"upgrade_configs", "upgrade_config", "unknown field"},
	} {
		_, err := standin.ParseBootstrap([]byte(strings.Replace(string(text), mistake.right, mistake.wrong, 1)))
		assert.ErrorContains(t, err, mistake.complaint)
	}
}

// A page must show Envoy's configuration from the top of a bootstrap, so that it can be checked.
func TestEveryEnvoyConfigurationThatIsShippedOrShownIsValid(t *testing.T) {
	fenced := regexp.MustCompile("(?s)```(?:ya?ml|json)\n(.*?)```")
	forEnvoy := regexp.MustCompile(`googleapis\.com/envoy\.|\b(static_resources|dynamic_resources|stats_config|stats_matcher|stat_prefix|route_config|virtual_hosts)\b`)
	root := os.DirFS("../../..")
	var checked []string
	check := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(root, name)
		var configurations []string
		switch path.Ext(name) {
		case ".yaml", ".yml", ".json":
			configurations = []string{string(text)}
		case ".md":
			for _, block := range fenced.FindAllStringSubmatch(string(text), -1) {
				configurations = append(configurations, block[1])
			}
		}
		for _, configuration := range configurations {
			if forEnvoy.MatchString(configuration) {
				_, invalid := standin.ParseBootstrap([]byte(configuration))
				require.NoError(t, invalid, name)
				checked = append(checked, name)
			}
		}
		return err
	}
	for _, top := range []string{"README.md", "docs", "examples"} {
		require.NoError(t, fs.WalkDir(root, top, check))
	}
	assert.Subset(t, checked, []string{"examples/envoy/envoy.yaml", "docs/platforms.md"})
}

func TestNoTimeoutOfTheExampleCutsWhatADrainWaitsFor(t *testing.T) {
	pod, err := os.ReadFile("../../../examples/envoy/web.yaml")
	require.NoError(t, err)
	grace, err := time.ParseDuration(string(regexp.MustCompile(`--grace=(\w+)`).FindSubmatch(pod)[1]))
	require.NoError(t, err)
	text, err := os.ReadFile("../../../examples/envoy/envoy.yaml")
	require.NoError(t, err)
	bootstrap, err := standin.ParseBootstrap(text)
	require.NoError(t, err)
	var config managerv3.HttpConnectionManager
	require.NoError(t, bootstrap.GetStaticResources().GetListeners()[0].GetFilterChains()[0].GetFilters()[0].GetTypedConfig().UnmarshalTo(&config))

	assert.GreaterOrEqual(t, config.GetDelayedCloseTimeout().AsDuration(), grace, "the default is 1 s")
	for _, route := range config.GetRouteConfig().GetVirtualHosts()[0].GetRoutes() {
		timeout := route.GetRoute().GetTimeout()
		require.NotNil(t, timeout, "the default is 15 s")
		assert.True(t, timeout.AsDuration() == 0 || timeout.AsDuration() >= grace, timeout)
	}
}
