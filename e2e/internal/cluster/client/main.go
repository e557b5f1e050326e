// Command client makes the tests' traffic from inside the cluster. `client tasks` reads wire.Task and writes
// wire.Progress as lines of JSON, until its input ends. With no argument it only keeps its pod alive.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/shutdownproxy/shutdownproxy/e2e/internal/cluster/wire"
	"github.com/shutdownproxy/shutdownproxy/internal/rehearse/load"
)

const (
	// longestTask ends the traffic of a test that has died.
	longestTask = 15 * time.Minute
	pollPeriod  = 100 * time.Millisecond
)

func main() {
	if len(os.Args) < 2 {
		time.Sleep(time.Hour)
		return
	}
	var output sync.Mutex
	report := func(progress wire.Progress) {
		output.Lock()
		defer output.Unlock()
		if err := json.NewEncoder(os.Stdout).Encode(progress); err != nil {
			log.Fatal(err)
		}
	}
	stops := map[int]context.CancelFunc{}
	for tasks := json.NewDecoder(os.Stdin); tasks.More(); {
		var task wire.Task
		if err := tasks.Decode(&task); err != nil {
			log.Fatal(err)
		}
		if stop, known := stops[task.ID]; known {
			stop()
			continue
		}
		stopped, stop := context.WithCancel(context.Background())
		stops[task.ID] = stop
		go func() {
			limit := time.AfterFunc(longestTask, func() { log.Fatalf("a task has run for %s", longestTask) })
			defer limit.Stop()
			result, err := json.Marshal(perform(stopped, task, sync.OnceFunc(func() { report(wire.Progress{ID: task.ID}) })))
			if err != nil {
				log.Fatal(err)
			}
			report(wire.Progress{ID: task.ID, Result: result})
		}()
	}
}

func perform(stopped context.Context, task wire.Task, started func()) any {
	switch {
	case task.Load != nil:
		return runLoad(stopped, *task.Load, started)
	case task.Poll != nil:
		var replies []wire.Reply
		for more := true; more; more = pause(stopped, pollPeriod) {
			replies = append(replies, send(*task.Poll))
			started()
		}
		return replies
	case task.Await != nil:
		pattern := regexp.MustCompile(task.Await.Pattern)
		started()
		for {
			reply := send(wire.Request{URL: task.Await.URL, Timeout: time.Second})
			if reply.Status == http.StatusOK && pattern.MatchString(reply.Body) {
				return reply
			}
			time.Sleep(pollPeriod)
		}
	default:
		started()
		return send(*task.Request)
	}
}

// pause tells whether the whole time passed without a stop.
func pause(stopped context.Context, duration time.Duration) bool {
	select {
	case <-stopped.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func exchange(ctx context.Context, call load.Call) (load.Reply, error) {
	if address, isRedis := strings.CutPrefix(call.URL, "redis://"); isRedis {
		client := &redisClient{address: address}
		defer client.close()
		return load.Reply{Status: http.StatusOK}, client.ping(ctx)
	}
	return load.NewClient(network, load.OnePerCall).Do(ctx, call)
}

func send(request wire.Request) wire.Reply {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(request.Timeout, 90*time.Second))
	defer cancel()
	call := load.Call{Method: request.Method, URL: request.URL, Header: http.Header{}, Body: []byte(request.Body)}
	for name, value := range request.Header {
		call.Header.Set(name, value)
	}
	sent := time.Now()
	reply, err := exchange(ctx, call)
	if err != nil {
		return wire.Reply{Sent: sent, Ended: time.Now(), Error: err.Error()}
	}
	return wire.Reply{Sent: sent, Ended: time.Now(), Status: reply.Status, Body: string(reply.Body), ServedBy: reply.Header.Get(servedBy)}
}
