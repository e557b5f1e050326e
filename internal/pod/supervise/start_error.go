package supervise

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
)

// The exit codes of a shell that cannot run a command.
const exitNotExecutable, exitNotFound = 126, 127

// StartError says why a command could not be started.
type StartError struct {
	// ExitCode is the one a shell would give.
	ExitCode int
	message  string
}

func (e *StartError) Error() string { return e.message }

var errNoInterpreter = errors.New("its interpreter or dynamic loader is missing")

func startError(name string, cause error) error {
	if lookup, ok := errors.AsType[*exec.Error](cause); ok {
		cause = lookup.Err
	}
	code, fix := exitNotExecutable, "check that it is a program with the execute permission, for this architecture"
	switch {
	case errors.Is(cause, exec.ErrNotFound), errors.Is(cause, fs.ErrNotExist):
		code, cause, fix = exitNotFound, errors.New("not found"), "check its spelling and PATH, and give its arguments as separate words"
	case errors.Is(cause, errNoInterpreter):
		code, fix = exitNotFound, "check its #! line and its line ends, or build it statically"
	}
	return &StartError{ExitCode: code, message: fmt.Sprintf("cannot run %q: %v; %s", name, cause, fix)}
}
