package cli

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnErrorCannotDriveATerminalOrForgeAnother(t *testing.T) {
	assert.Equal(t, `shutdownproxy: a\u001b[2J\u000d`+"\n  shutdownproxy: b", errorText(errors.New("a\x1b[2J\r\nshutdownproxy: b")))
}
