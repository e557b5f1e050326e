package logging_test

import (
	"bufio"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/logging"
)

func TestAReaderThatNeverReadsBlocksNothingAndUsersTextStaysOnItsLine(t *testing.T) {
	for _, format := range []logging.Format{logging.JSON, logging.Text} {
		reader, writer := io.Pipe()
		log := logging.New(writer, format)
		for range 10_000 {
			log.Info("cut\n\u009b", zap.String("path", "/a\n\x1b[31m\"b\u202e"))
		}
		require.NoError(t, log.Sync())
		line, err := bufio.NewReader(reader).ReadString('\n')
		require.NoError(t, err)
		assert.Contains(t, line, `"/a\n\u001b[31m\"b\u202e"`)
		assert.Contains(t, line, `\u009b`)
		reader.Close()
	}
}
