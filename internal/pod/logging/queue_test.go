package logging_test

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/logging"
)

// sharedPipe is made non-blocking after Go has taken it for blocking, as happens to a stderr that Node shares.
func sharedPipe(t *testing.T) (reader, writer *os.File) {
	var ends [2]int
	require.NoError(t, syscall.Pipe(ends[:]))
	reader, writer = os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer")
	require.NoError(t, syscall.SetNonblock(ends[1], true))
	t.Cleanup(func() { reader.Close() })
	return reader, writer
}

type record struct {
	Msg      string
	N, Lines int
}

// readAll begins to read only now, and requires every line to be JSON.
func readAll(t *testing.T, log *zap.Logger, reader io.Reader, writer io.Closer) (records []record) {
	go func() {
		logging.Flush(log, time.Minute)
		writer.Close()
	}()
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		var r record
		require.NoError(t, json.Unmarshal(lines.Bytes(), &r))
		records = append(records, r)
	}
	return records
}

func TestALateReaderOfANonBlockingPipeGetsEveryLineWhole(t *testing.T) {
	reader, writer := sharedPipe(t)
	log := logging.New(writer, logging.JSON)
	const lines = 2000
	for n := range lines {
		// Some are too long for one write.
		log.Info(strings.Repeat("x", 1+n%100/99*10_000), zap.Int("n", n))
	}
	records := readAll(t, log, reader, writer)
	require.Len(t, records, lines)
	for n, r := range records {
		require.Equal(t, n, r.N)
	}
}

func TestAVitalRecordOvertakesAFullQueueAndTheDroppedAreCounted(t *testing.T) {
	reader, writer := sharedPipe(t)
	log := logging.New(writer, logging.JSON)
	const lines = 3000
	for range lines {
		log.Info("noise", zap.String("padding", strings.Repeat("x", 1000)))
	}
	log.Info("the report", logging.Vital)
	accounted, place := 0, -1
	for i, r := range readAll(t, log, reader, writer) {
		if accounted += r.Lines; r.Msg == "noise" {
			accounted++
		} else if r.Msg == "the report" {
			place = i
		}
	}
	assert.Equal(t, lines, accounted)
	assert.NotEqual(t, -1, place)
	assert.Less(t, place, 100, "only what was in the pipe comes before it")
}
