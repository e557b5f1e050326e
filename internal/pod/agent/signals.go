package agent

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/pod/config"
)

// highestSignal is the last of Linux's real-time signals.
const highestSignal = 64

// catchSignals takes every signal from now on. That keeps QUIT from dumping this program's stacks, and a closed stderr from ending it.
func catchSignals() <-chan os.Signal {
	caught := make(chan os.Signal, 2*highestSignal)
	for sig := syscall.Signal(1); sig <= highestSignal; sig++ {
		if !config.IsOwnSignal(sig) {
			signal.Notify(caught, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return caught
}

// handleSignals drives the lifecycle, and also hands each signal to onStop or onOther.
func (a *agent) handleSignals(ctx context.Context, onStop, onOther func(syscall.Signal)) {
	for interrupted := false; ; {
		var sig syscall.Signal
		select {
		case <-ctx.Done():
			return
		case received := <-a.caught:
			sig = received.(syscall.Signal)
		}
		switch sig {
		case syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, a.StopSignal:
			onStop(sig)
			a.lifecycle.Terminate(drain.TriggerSignal)
			if sig == syscall.SIGINT && interrupted {
				a.lifecycle.Hurry()
			}
			interrupted = interrupted || sig == syscall.SIGINT
		default:
			onOther(sig)
		}
	}
}
