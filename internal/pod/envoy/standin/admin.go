package standin

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Failing says whether /healthcheck/fail is in force.
func (e *Envoy) Failing() bool { return e.failing.Load() }

// Admin returns the admin interface. Like Envoy's, it counts its own requests.
func (e *Envoy) Admin() http.Handler {
	routes := http.NewServeMux()
	for path, failing := range map[string]bool{"/healthcheck/fail": true, "/healthcheck/ok": false} {
		routes.HandleFunc("POST "+path, func(w http.ResponseWriter, _ *http.Request) {
			e.failing.Store(failing)
			fmt.Fprintln(w, "OK")
		})
	}
	routes.HandleFunc("GET /server_info", e.serverInfo)
	routes.HandleFunc("GET /listeners", jsonOnly(e.listeners))
	routes.HandleFunc("GET /stats", jsonOnly(e.statistics))
	routes.HandleFunc("GET /config_dump", e.configDump)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.add(1, "http.admin.downstream_rq_total", "http.admin.downstream_rq_active")
		defer e.add(-1, "http.admin.downstream_rq_active")
		scopes := []string{"http.admin", "listener.admin", "listener.admin.main_thread"}
		e.connect(1, scopes...)
		defer e.connect(-1, scopes...)
		routes.ServeHTTP(w, r)
	})
}

// jsonOnly refuses the plain text that Envoy would send by default.
func jsonOnly(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("format") != "json" {
			http.Error(w, "the stand-in needs format=json", http.StatusNotImplemented)
			return
		}
		handler(w, r)
	}
}

// reply writes a message as Envoy does, with the field names of the .proto files.
func reply(w http.ResponseWriter, message proto.Message, withDefaults bool) {
	body, err := protojson.MarshalOptions{UseProtoNames: true, Multiline: true, EmitDefaultValues: withDefaults}.Marshal(message)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, "%s\n", body)
}

func (e *Envoy) serverInfo(w http.ResponseWriter, _ *http.Request) {
	info := &adminv3.ServerInfo{CommandLineOptions: e.config.Options, Node: e.config.Bootstrap.GetNode()}
	if e.Failing() {
		info.State = adminv3.ServerInfo_DRAINING
	}
	reply(w, info, true)
}

func (e *Envoy) listeners(w http.ResponseWriter, _ *http.Request) {
	var all adminv3.Listeners
	for _, listener := range e.config.Bootstrap.GetStaticResources().GetListeners() {
		all.ListenerStatuses = append(all.ListenerStatuses, &adminv3.ListenerStatus{Name: listener.GetName(), LocalAddress: listener.GetAddress()})
	}
	reply(w, &all, false)
}

func (e *Envoy) configDump(w http.ResponseWriter, r *http.Request) {
	var dump adminv3.ConfigDump
	resource := r.FormValue("resource")
	for _, listener := range e.config.Bootstrap.GetStaticResources().GetListeners() {
		switch {
		case resource == "static_listeners" && !e.config.Dynamic:
			dump.Configs = append(dump.Configs, pack(&adminv3.ListenersConfigDump_StaticListener{Listener: pack(listener)}))
		case resource == "dynamic_listeners" && e.config.Dynamic:
			dump.Configs = append(dump.Configs, pack(&adminv3.ListenersConfigDump_DynamicListener{
				Name: listener.GetName(), ActiveState: &adminv3.ListenersConfigDump_DynamicListenerState{Listener: pack(listener)},
			}))
		}
	}
	reply(w, &dump, false)
}

func pack(message proto.Message) *anypb.Any {
	packed, err := anypb.New(message)
	if err != nil {
		panic(err) // It was decoded from text, so it can be encoded.
	}
	return packed
}

// statistics follows Envoy's documentation, since its API has no type for this reply.
func (e *Envoy) statistics(w http.ResponseWriter, r *http.Request) {
	filter, err := regexp.Compile(r.FormValue("filter"))
	if err != nil {
		http.Error(w, "the filter is not a regular expression", http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	stats := maps.Clone(e.stats)
	e.mu.Unlock()
	if stats["server.live"] = 1; e.Failing() {
		stats["server.live"] = 0
	}
	entries := []map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(stats)) {
		if filter.MatchString(name) && !e.hides(name) {
			entries = append(entries, map[string]any{"name": name, "value": stats[name]})
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"stats": entries}) // The caller may have left.
}

// hides applies the prefixes in the exclusion list of the bootstrap's stats_matcher.
func (e *Envoy) hides(name string) bool {
	patterns := e.config.Bootstrap.GetStatsConfig().GetStatsMatcher().GetExclusionList().GetPatterns()
	return slices.ContainsFunc(patterns, func(pattern *matcherv3.StringMatcher) bool { return strings.HasPrefix(name, pattern.GetPrefix()) })
}
