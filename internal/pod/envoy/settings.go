package envoy

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"time"

	"go.uber.org/zap"
)

const (
	stateLive     = "LIVE"
	stateDraining = "DRAINING"
	// What a connection manager waits between its two GOAWAY frames unless told otherwise.
	defaultDrainTimeout = 5 * time.Second
)

// serverInfo is the part of envoy.admin.v3.ServerInfo that is used.
type serverInfo struct {
	State   string `json:"state"`
	Options struct {
		DrainTime     duration `json:"drain_time"`
		DrainStrategy string   `json:"drain_strategy"`
	} `json:"command_line_options"`
}

// listenersDump is the part of envoy.admin.v3.ConfigDump that is used, for static and for dynamic listeners.
type listenersDump struct {
	Configs []struct {
		Static  *listenerConfig `json:"listener"`
		Dynamic struct {
			Listener *listenerConfig `json:"listener"`
		} `json:"active_state"`
	} `json:"configs"`
}

// listenerConfig is the part of envoy.config.listener.v3.Listener that is used.
type listenerConfig struct {
	Name         string        `json:"name"`
	StatPrefix   string        `json:"stat_prefix"`
	DrainType    string        `json:"drain_type"`
	Direction    string        `json:"traffic_direction"`
	Chains       []filterChain `json:"filter_chains"`
	DefaultChain filterChain   `json:"default_filter_chain"`
}

type filterChain struct {
	Filters []struct {
		Config struct {
			Type         string    `json:"@type"`
			DrainTimeout *duration `json:"drain_timeout"`
		} `json:"typed_config"`
	} `json:"filters"`
}

// duration is a google.protobuf.Duration, whose JSON form is seconds with a final "s".
type duration struct{ time.Duration }

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

// reviewSettings warns of each setting with which Envoy sheds connections too late for the budget.
func (s *Source) reviewSettings(ctx context.Context, info serverInfo) {
	limit := zap.Duration("drain_limit", s.budget.DrainLimit)
	// /healthcheck/fail ignores these two options; they pace the drains that others start.
	if options := info.Options; options.DrainStrategy != "Immediate" && options.DrainTime.Duration > s.budget.DrainLimit {
		s.log.Warn("Envoy's drain time exceeds the drain limit, so a listener that it drains gradually (after an update, or "+
			"/drain_listeners) may still have clients when the pod stops; lower --drain-time-s, or set --drain-strategy immediate",
			zap.Duration("drain_time", options.DrainTime.Duration), limit)
	}
	for _, resource := range []string{"static_listeners", "dynamic_listeners"} {
		var dump listenersDump
		if err := s.admin.get(ctx, "/config_dump", url.Values{"resource": {resource}}, &dump); err != nil {
			if ctx.Err() == nil {
				s.log.Info("the drain settings of Envoy's listeners were not checked", zap.Error(err))
			}
			return
		}
		for _, config := range dump.Configs {
			s.reviewListener(config.Static, limit)
			s.reviewListener(config.Dynamic.Listener, limit)
		}
	}
}

func (s *Source) reviewListener(listener *listenerConfig, limit zap.Field) {
	if listener == nil || listener.Direction == "OUTBOUND" || !counted(listener.StatPrefix) {
		return
	}
	name := zap.String("listener", listener.Name)
	if listener.DrainType == "MODIFY_ONLY" {
		s.log.Warn("an Envoy listener has drain_type MODIFY_ONLY, so its keep-alive clients are never told to leave; "+
			"remove drain_type", name)
	}
	if timeout := listener.longestDrainTimeout(); timeout > s.budget.DrainLimit {
		s.log.Warn("an Envoy listener's drain_timeout exceeds the drain limit, so HTTP/2 clients may still be sending when "+
			"the pod stops; lower it, or raise --grace and the pod's grace period", name, zap.Duration("drain_timeout", timeout), limit)
	}
}

func (l *listenerConfig) longestDrainTimeout() time.Duration {
	var longest time.Duration
	for _, chain := range append(l.Chains, l.DefaultChain) {
		for _, filter := range chain.Filters {
			if strings.HasSuffix(filter.Config.Type, ".HttpConnectionManager") {
				timeout := cmp.Or(filter.Config.DrainTimeout, &duration{defaultDrainTimeout})
				longest = max(longest, timeout.Duration)
			}
		}
	}
	return longest
}
