package envoy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/shutdownproxy/shutdownproxy/internal/lazy"
)

// uncounted begins the stat_prefix of a listener or connection manager whose traffic must not hold up a drain.
const uncounted = "uncounted"

const (
	requestsTotal  = "downstream_rq_total"
	requestsActive = "downstream_rq_active"
	responses      = "downstream_rq_completed"
	serverErrors   = "downstream_rq_5xx"
	resets         = "downstream_rq_tx_reset"
	upgradesActive = "downstream_cx_upgrades_active"
	// Envoy counts here each finished request that its health check filter matched, with or without a tracer.
	healthChecks      = "tracing.health_check"
	connectionsTotal  = "downstream_cx_total"
	connectionsActive = "downstream_cx_active"
	serverLive        = "server.live"

	// A request stops being active once its response is in a connection's buffer, or waits for an HTTP/2 window.
	bytesBuffered = "downstream_cx_tx_bytes_buffered"
	bytesPending  = "http2.pending_send_bytes"
	closeTimeouts = "downstream_cx_delayed_close_timeout"

	// Every cluster has this from its start, and the next two from its first such response.
	clusterMembers   = "membership_total"
	clusterResponses = "upstream_rq_completed"
	clusterErrors    = "upstream_rq_5xx"
	activeClusters   = "cluster_manager.active_clusters"

	statsFix = `let Envoy's stats_matcher include the prefixes "http." and "listener."`
)

var (
	managerStats = []string{
		requestsTotal, requestsActive, responses, serverErrors, resets, upgradesActive, healthChecks,
		connectionsTotal, connectionsActive, bytesBuffered,
	}
	managerExtras = []string{closeTimeouts}
	clusterStats  = []string{clusterMembers, clusterResponses, clusterErrors}
	listenerStats = []string{connectionsTotal, connectionsActive}

	statsFilter = fmt.Sprintf(`^(http\..*\.(%s)|listener\..*\.(%s|%s)|cluster\..*\.(%s)|%s|%s|%s)$`,
		strings.Join(slices.Concat(managerStats, managerExtras), "|"), strings.Join(listenerStats, "|"), responses,
		strings.Join(clusterStats, "|"), serverLive, bytesPending, activeClusters)
	// These scopes repeat a part of their parent's counters.
	breakdown = lazy.Regexp(`\.(worker_\d+|main_thread|user_agent\.(ios|android))$`)
)

// counts is one reading of Envoy's statistics, summed over everything that counts as traffic.
type counts struct {
	// requests leaves out the health checks that have finished, and active leaves out upgraded requests.
	requests, active, upgraded int64
	// opaque connections are those that no HTTP connection manager handles.
	opaque, opaqueActive int64
	responses, errors    int64
	resets, healthChecks int64
	// buffered and pending are unsent bytes. Envoy has one counter of the second for all its listeners.
	buffered, pending int64
	// closeTimeouts counts the closing connections whose clients Envoy stopped waiting for.
	closeTimeouts int64
	clusters      clusterCounts
	// live is set if Envoy says that it is not failing its health checks.
	live bool
}

// clusterCounts is what the router made of the requests. It tells the app's answers from Envoy's own, which
// have status 200 for a gRPC client even when they are errors.
type clusterCounts struct {
	// known is unset if the app's cluster may be hidden.
	known            bool
	answered, errors int64
}

// countAddresses says how many listeners must show in the statistics. Those on one port (TCP and QUIC) show as one.
func (a admin) countAddresses(ctx context.Context) (int, error) {
	// The part of envoy.admin.v3.Listeners that is used.
	var reply struct {
		Listeners []struct {
			Address json.RawMessage `json:"local_address"`
		} `json:"listener_statuses"`
	}
	if err := a.get(ctx, "/listeners", url.Values{"format": {"json"}}, &reply); err != nil {
		return 0, err
	}
	addresses := map[string]bool{}
	for _, listener := range reply.Listeners {
		addresses[strings.Replace(string(listener.Address), `"UDP"`, `"TCP"`, 1)] = true
	}
	return len(addresses), nil
}

func (a admin) readCounts(ctx context.Context, addresses int) (counts, error) {
	// This has no type in Envoy's API. Histograms and text readouts have no numeric value, and are not asked for.
	var reply struct {
		Stats []struct {
			Name  string `json:"name"`
			Value *int64 `json:"value"`
		} `json:"stats"`
	}
	if err := a.get(ctx, "/stats", url.Values{"format": {"json"}, "filter": {statsFilter}}, &reply); err != nil {
		return counts{}, err
	}
	stats := statistics{managers: scopes{}, listeners: scopes{}, clusters: scopes{}, attached: map[string]bool{}}
	for _, stat := range reply.Stats {
		if stat.Value != nil {
			stats.add(stat.Name, *stat.Value)
		}
	}
	if err := stats.checkComplete(addresses); err != nil {
		return counts{}, err
	}
	return stats.sum(), nil
}

// scopes holds statistics by stat_prefix, or by a listener's address, and then by name.
type scopes map[string]map[string]int64

func (s scopes) open(scope string) map[string]int64 {
	if s[scope] == nil {
		s[scope] = map[string]int64{}
	}
	return s[scope]
}

func (s scopes) add(name string, value int64, known []string) {
	for _, stat := range known {
		if scope, ok := strings.CutSuffix(name, "."+stat); ok && scope != "admin" && !breakdown().MatchString(scope) {
			s.open(scope)[stat] = value
		}
	}
}

// require fails if a scope that counts lacks a statistic: one that is hidden is not zero.
func (s scopes) require(root string, stats []string) error {
	for _, scope := range slices.Sorted(maps.Keys(s)) {
		for _, stat := range stats {
			if _, ok := s[scope][stat]; !ok && counted(scope) {
				return fmt.Errorf("the statistic %s.%s.%s is missing from Envoy; %s", root, scope, stat, statsFix)
			}
		}
	}
	return nil
}

func counted(scope string) bool { return scope != "admin" && !strings.HasPrefix(scope, uncounted) }

type statistics struct {
	managers, listeners, clusters scopes
	// attached names the connection managers of the listeners that count.
	attached                map[string]bool
	live                    bool
	pending, activeClusters int64
}

func (s *statistics) add(name string, value int64) {
	switch root, rest, _ := strings.Cut(name, "."); {
	case name == serverLive:
		s.live = value == 1
	case name == bytesPending:
		s.pending = value
	case name == activeClusters:
		s.activeClusters = value
	case root == "cluster":
		s.clusters.add(rest, value, clusterStats)
	case root == "http":
		s.managers.add(rest, value, managerStats)
		s.managers.add(rest, value, managerExtras)
	case root == "listener":
		listener, manager, nested := strings.Cut(rest, ".http.")
		if manager, ok := strings.CutSuffix(manager, "."+responses); ok && counted(listener) {
			s.attached[manager] = true
			s.managers.open(manager)
			s.listeners.open(listener)
		}
		if !nested {
			s.listeners.add(rest, value, listenerStats)
		}
	}
}

func (s *statistics) checkComplete(addresses int) error {
	switch {
	case addresses == 0:
		return errors.New("there is no active listener in Envoy; check that it has loaded its configuration")
	case len(s.listeners) < addresses:
		return fmt.Errorf("only %d of Envoy's %d listeners have statistics; %s and give no two listeners the same stat_prefix",
			len(s.listeners), addresses, statsFix)
	case !slices.ContainsFunc(slices.Collect(maps.Keys(s.listeners)), counted):
		return fmt.Errorf("every listener's stat_prefix begins with %q; rename the one that carries the pod's traffic", uncounted)
	}
	return cmp.Or(s.managers.require("http", managerStats), s.listeners.require("listener", listenerStats))
}

func (s *statistics) sum() counts {
	c := counts{live: s.live, pending: s.pending, clusters: s.sumClusters()}
	for name, listener := range s.listeners {
		if counted(name) {
			c.opaque += listener[connectionsTotal]
			c.opaqueActive += listener[connectionsActive]
		}
	}
	for name, manager := range s.managers {
		if s.attached[name] {
			c.opaque -= manager[connectionsTotal]
			c.opaqueActive -= manager[connectionsActive]
		}
		if counted(name) {
			c.requests += manager[requestsTotal] - manager[healthChecks]
			c.active += max(0, manager[requestsActive]-manager[upgradesActive])
			c.upgraded += manager[upgradesActive]
			c.responses += manager[responses]
			c.errors += manager[serverErrors]
			c.healthChecks += manager[healthChecks]
			c.resets += manager[resets]
			c.buffered += manager[bytesBuffered]
			c.closeTimeouts += manager[closeTimeouts]
		}
	}
	c.opaqueActive = max(0, c.opaqueActive)
	return c
}

func (s *statistics) sumClusters() (c clusterCounts) {
	var seen int64
	for name, cluster := range s.clusters {
		// A scope without members repeats a part of its cluster's counters.
		if _, whole := cluster[clusterMembers]; !whole {
			continue
		}
		seen++
		if counted(name) {
			c.answered += cluster[clusterResponses] - cluster[clusterErrors]
			c.errors += cluster[clusterErrors]
		}
	}
	// A router with dynamic_stats turned off charges nothing to its clusters.
	c.known = s.activeClusters > 0 && seen >= s.activeClusters && c.answered+c.errors > 0
	return c
}
