package load

import (
	"errors"
	"fmt"
)

// ErrUnsent marks a call that its client gave up before it had written any of it.
var ErrUnsent = errors.New("the client never sent the call")

// Audit is the clients' account, checked against the apps' ledgers.
type Audit struct {
	// Succeeded requests got the right answer. Messages are WebSockets', and EndedStreams were ended politely.
	Succeeded, Messages, EndedStreams int
	// Unsent calls never left their client, and no app ran them.
	Unsent int
	// Failed counts whatever else went wrong for a client, and what a client sent that no app ran.
	Failed   int
	RunTwice int
	// Causes counts the failures by their text.
	Causes map[string]int
}

// NewAudit sets a stopped load's events against the id of each call that an app began to run.
func NewAudit(events []Event, executed []string) Audit {
	audit, runs := Audit{Causes: map[string]int{}}, map[string]int{}
	for _, id := range executed {
		if runs[id]++; runs[id] == 2 {
			audit.RunTwice++
		}
	}
	for _, event := range events {
		switch {
		case errors.Is(event.Err, ErrUnsent) && runs[event.ID] == 0:
			audit.Unsent++
		case event.Err != nil:
			audit.fail(event.Err.Error())
		case event.ID != "" && runs[event.ID] == 0:
			audit.fail("no app ran it")
		case event.Kind == Message:
			audit.Messages++
		case event.Kind == StreamEnd:
			audit.EndedStreams++
		default:
			audit.Succeeded++
		}
	}
	return audit
}

func (a *Audit) fail(cause string) {
	const mostCauses = 10
	if a.Failed++; len(a.Causes) < mostCauses || a.Causes[cause] > 0 {
		a.Causes[cause]++
	}
}

func (a Audit) String() string {
	return fmt.Sprintf("%d succeeded, %d failed, %d ran twice, %d never left the client", a.Succeeded, a.Failed, a.RunTwice, a.Unsent)
}

// Add adds another audit's counts to this one's.
func (a *Audit) Add(other Audit) {
	a.Succeeded += other.Succeeded
	a.Messages += other.Messages
	a.EndedStreams += other.EndedStreams
	a.Unsent += other.Unsent
	a.Failed += other.Failed
	a.RunTwice += other.RunTwice
}
