// Package drain is the lifecycle of a pod's shutdown: its phases, its time budget, the decision that
// traffic has stopped, and the report. It opens no socket and starts no process; it drives the
// [Traffic], [App] and [Health] that it is given.
//
// The methods of those three are never called concurrently, and must not block. shutdown.go has a shutdown in time order.
package drain

import "time"

// Phase is a step of the lifecycle. A sidecar goes from Stopping back to Starting when only its app restarts.
type Phase string

// The phases, in order.
const (
	Starting Phase = "starting"
	Serving  Phase = "serving"
	Draining Phase = "draining"
	Stopping Phase = "stopping"
	Stopped  Phase = "stopped"
)

// Trigger is what starts a termination.
type Trigger string

// The triggers. The first one fixes the timetable; later ones never move it.
const (
	TriggerSignal   Trigger = "signal"
	TriggerHook     Trigger = "prestop"
	TriggerAppHook  Trigger = "prestop_app"
	TriggerAppExit  Trigger = "app_exit"
	TriggerWatchdog Trigger = "watchdog"
)

// Traffic is a source of requests that can be drained. Repeating a call is harmless.
type Traffic interface {
	// Load describes the traffic now. It is polled several times a second.
	Load() Load
	// Retire starts a drain: go on serving, but tell clients to take their next request elsewhere.
	Retire()
	// EndStreams ends every stream properly, evenly over spread, and later streams soon after they begin.
	// It never closes an opaque connection.
	EndStreams(spread time.Duration)
	// Close stops taking requests for good. Those in flight go on.
	Close()
	// Hold keeps new requests from the app, which is being replaced. Those in flight go on.
	Hold()
	// Resume undoes Retire, EndStreams and Hold.
	Resume()
	// CutEndless breaks off the streams and the responses that may never end, which a graceful app would wait for.
	CutEndless()
	// Cut breaks off the requests in flight before the app is killed, so that none looks complete.
	Cut()
	// Counters counts the requests since Retire, as they would stand if the process ended now.
	Counters() Counters
}

// Load is a snapshot of the traffic. Probes count nowhere in it.
type Load struct {
	// Open is set once requests can come in.
	Open bool
	// Unreadable says why the traffic cannot be seen at present. Unseen traffic is never taken for none.
	Unreadable string

	// Arrivals counts requests since the start, and never falls.
	Arrivals uint64
	// LastArrival, LastCompletion and LastResponse are zero until the first of each.
	// LastResponse is when the app last sent a byte of a response that is not a stream.
	LastArrival, LastCompletion, LastResponse time.Time
	// Erring means that the latest response was a server error, where that can be seen.
	Erring bool
	// LastConnection is when the last connection that brought an arrival was made, if that is known.
	LastConnection time.Time

	// InFlight counts the requests that are with the app or wait to be accepted, without streams.
	InFlight int
	// Streams counts the open WebSockets, event streams and streaming calls.
	Streams int
	// WithClients counts those of InFlight, Streams and Opaque that wait for their client, to finish its head or to read its answer.
	WithClients int
	// Closing counts the connections that may yet bring a request after Close or Hold.
	Closing int

	// Unclear counts the opaque connections that may hold a request, and have moved a byte lately.
	// A connection is opaque if its requests cannot be seen: it is watched, or it is relayed and is not cleartext HTTP.
	Unclear int
	// Arriving means that opaque traffic comes faster than probes and health checks could explain.
	Arriving bool
	// LastOpaqueArrival is zero until the first. Opaque traffic counts in neither Arrivals nor LastArrival.
	LastOpaqueArrival time.Time
	// Opaque counts the relayed opaque connections that the app has not closed. Our exit would break them.
	Opaque int

	// Undelivered counts the response bytes that clients have not acknowledged. It is known after Close.
	Undelivered int
	// Receiving means that one of those clients still answers, and only has no room for more.
	Receiving bool

	// Peers names a few addresses whose watched traffic has lately held the drain. Watched traffic
	// goes straight to the app, so its clients cannot be told to go, nor be shut out.
	Peers string
}

func (l Load) lastOfAnyArrival() time.Time { return Later(l.LastArrival, l.LastOpaqueArrival) }

// Observation is how much of the traffic could be seen.
type Observation string

// The observations, from the most to the least.
const (
	ObservedRequests    Observation = "requests"
	ObservedConnections Observation = "connections"
	ObservedNothing     Observation = "nothing"
)

// Capture says whether the rules that send connections to the relay are in place.
type Capture string

// The states of capture.
const (
	CaptureInstalled Capture = "installed"
	CaptureMissing   Capture = "missing"
)

// Counters are the traffic's part of a report.
type Counters struct {
	// Observed may be left empty by a source that sees requests.
	Observed                               Observation
	Served, Cut, StreamsClosed, StreamsCut uint64
	// StreamsEnded counts the streams that the app itself ended properly.
	StreamsEnded uint64
	// These count the cuts of the second before Retire. An app's crash makes them before it is noticed.
	CutJustBefore, StreamsCutJustBefore uint64
	// ServerErrors counts the app's 5xx answers, and its gRPC calls that ended with UNAVAILABLE.
	ServerErrors uint64
	// NewServerErrors means that the app was not already failing like that.
	NewServerErrors bool
	// Capture is empty without --capture. Overloads counts the times since the start that the relay stepped aside for lack of resources.
	Capture   Capture
	Overloads uint64
	// LateConnections counts those refused after Close.
	LateConnections uint64
	// Probed means that probes come to the app's ports, and so may be among those.
	Probed bool
	// BypassConnections counts those that brought a request straight to a relayed app.
	BypassConnections uint64
	// PersistentClients counts the watched connections that had lately brought one request after another at Close or Hold.
	PersistentClients uint64
	// Unsure means that a request may have been lost that Cut does not count.
	Unsure bool
	// Unwatchable says why a watch can see nothing, and Unlistened lists the watched ports that the app never opened.
	Unwatchable, Unlistened string
	// Total counts the requests served since the process started.
	Total uint64
	// OldestCut lists a few of the requests that were cut, oldest first.
	OldestCut []Request
}

// Request identifies a request without its query, which may hold secrets.
type Request struct {
	Method     string  `json:"method"`
	Path       string  `json:"path"`
	AgeSeconds float64 `json:"age_seconds"`
}

// App is the program that is being stopped.
type App interface {
	State() AppState
	// Stop sends the stop signal.
	Stop()
	// Dump asks for the app's stacks, and says whether it did.
	Dump() bool
	// Kill sends SIGKILL to all of the app's processes.
	Kill()
}

// Presence is what is known of the app's existence.
type Presence int

const (
	// Unseen means there is no way to tell.
	Unseen Presence = iota
	// Running means that the app's process exists or, where that cannot be seen, that its port is open.
	Running
	// Refusing means that its port is closed. It may still be finishing requests.
	Refusing
	// Exited means that its processes have ended.
	Exited
)

// AppState is a snapshot of the app. An exit must show in at least one snapshot, however soon a new app starts.
type AppState struct {
	Presence Presence
	// Killable is set when signals can reach the app.
	Killable bool
	// ExitCode is known for a child that has exited.
	ExitCode *int
}

func (s AppState) gone() bool { return s.Presence == Refusing || s.Presence == Exited }

// Health knows how the app is doing.
type Health interface {
	// Enter announces a phase. Starting, which may repeat, means a new app process: earlier evidence is void.
	Enter(Phase)
	// Ready says whether the app's latest readiness probe passed.
	Ready() bool
	// Failing returns since when the app has failed its liveness probe, or zero, and whether it failed by
	// answering and not by timing out.
	Failing() (since time.Time, answered bool)
	// Stall returns the evidence that the app is deadlocked, or nil.
	Stall(lastResponse time.Time) *Stall
}

// Stall is the evidence for a verdict of deadlock.
type Stall struct {
	// Rule is "liveness" before the stop signal and "idle" after it.
	Rule string `json:"rule"`
	// Seconds is how long the app has shown no sign of life.
	Seconds float64 `json:"seconds"`
	// Evidence says what was observed.
	Evidence string `json:"evidence"`
}

// noTraffic stands in where nothing is relayed.
type noTraffic struct{}

func (noTraffic) Load() Load               { return Load{Open: true} }
func (noTraffic) Retire()                  {}
func (noTraffic) EndStreams(time.Duration) {}
func (noTraffic) Close()                   {}
func (noTraffic) Hold()                    {}
func (noTraffic) Resume()                  {}
func (noTraffic) CutEndless()              {}
func (noTraffic) Cut()                     {}
func (noTraffic) Counters() Counters       { return Counters{Observed: ObservedNothing} }
