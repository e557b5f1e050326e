package envoy_test

import (
	"net/http"
	"testing"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/envoy/standin"
)

func options(drainTime time.Duration, strategy adminv3.CommandLineOptions_DrainStrategy) standin.Config {
	return standin.Config{Options: &adminv3.CommandLineOptions{DrainTime: durationpb.New(drainTime), DrainStrategy: strategy}}
}

func (p *pod) warnings() []observer.LoggedEntry { return p.logs.FilterLevelExact(zap.WarnLevel).All() }

func TestSettingsThatCannotFitTheBudgetGetOneWarning(t *testing.T) {
	only := func(fields, managerFields string) []string {
		return []string{listener("ingress", 8080, fields, manager("ingress", managerFields))}
	}
	for name, test := range map[string]struct {
		setup
		warning string
	}{
		"the default drain time":   {setup{Config: options(600*time.Second, adminv3.CommandLineOptions_Gradual)}, "--drain-time-s"},
		"a drain time that fits":   {setup{Config: options(24*time.Second, adminv3.CommandLineOptions_Gradual)}, ""},
		"the immediate strategy":   {setup{Config: options(600*time.Second, adminv3.CommandLineOptions_Immediate)}, ""},
		"a listener that stays":    {setup{listeners: only("drain_type: MODIFY_ONLY,", "")}, "MODIFY_ONLY"},
		"a dynamic one that stays": {setup{Config: standin.Config{Dynamic: true}, listeners: only("drain_type: MODIFY_ONLY,", "")}, "MODIFY_ONLY"},
		"an outbound listener":     {setup{listeners: only("drain_type: MODIFY_ONLY, traffic_direction: OUTBOUND,", "")}, ""},
		"a long drain timeout":     {setup{listeners: only("", "drain_timeout: 24.5s,")}, "drain_timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, test.setup).run()
			require.Eventually(t, func() bool { return p.count("/config_dump") == 2 }, timeout, tick)
			p.awaitReadings(1)
			assert.Zero(t, p.logs.FilterMessageSnippet("not checked").Len())
			if test.warning == "" {
				assert.Empty(t, p.warnings())
				return
			}
			require.Len(t, p.warnings(), 1)
			assert.Contains(t, p.warnings()[0].Message, test.warning)
		})
	}
}

func TestAnEnvoyThatStartsLateIsStillReviewed(t *testing.T) {
	p := newPod(t, setup{Config: options(600*time.Second, adminv3.CommandLineOptions_Gradual)})
	p.spoil("/", func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	p.run().awaitUnreadable("check --envoy-admin")
	assert.Empty(t, p.warnings())
	p.fault.Store(nil)
	require.Eventually(t, func() bool { return len(p.warnings()) > 0 }, timeout, tick)
	assert.Equal(t, map[string]any{"drain_time": 600 * time.Second, "drain_limit": 24 * time.Second}, p.warnings()[0].ContextMap())
}
