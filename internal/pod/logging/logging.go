// Package logging makes a logger that never blocks: a full or closed stderr must not stop a drain.
package logging

import (
	"io"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

// Format is how records are written.
type Format string

// The formats.
const (
	JSON Format = "json"
	Text Format = "text"
)

// Vital marks a record that has a place even in a full queue, and always stands on a line of its own.
var Vital = zap.Field{Key: "vital", Type: zapcore.SkipType}

// New returns a logger that writes to w from a goroutine of its own. Its Sync waits only a moment; see [Flush].
func New(w io.Writer, format Format) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if format == Text {
		config.EncodeTime, config.ConsoleSeparator = zapcore.TimeEncoderOfLayout("15:04:05.000"), " "
		encoder = zapcore.NewConsoleEncoder(config)
	}
	// The name tells these lines from the app's, with which they may share stderr.
	return zap.New(&core{zapcore.InfoLevel, encoder, &queue{out: w}}).Named("shutdownproxy")
}

// Flush waits for a logger from [New] to write what it holds, for as long as its reader makes progress, up to the limit.
func Flush(log *zap.Logger, limit time.Duration) {
	if c, ok := log.Core().(*core); ok {
		c.queue.flush(limit)
	}
}

type core struct {
	zapcore.LevelEnabler
	encoder zapcore.Encoder
	queue   *queue
}

func (c *core) With(fields []zap.Field) zapcore.Core {
	encoder := c.encoder.Clone()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	return &core{c.LevelEnabler, encoder, c.queue}
}

func (c *core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *core) Write(entry zapcore.Entry, fields []zap.Field) error {
	record, vital := c.encode(entry, fields...), slices.ContainsFunc(fields, Vital.Equals)
	aside := func(level zapcore.Level, message string, fields ...zap.Field) string {
		return c.encode(zapcore.Entry{Level: level, Time: entry.Time, LoggerName: entry.LoggerName, Message: message}, fields...)
	}
	c.queue.add(vital, func(dropped int) string {
		if dropped > 0 {
			return aside(zap.WarnLevel, "lines were dropped, since stderr was not being read", zap.Int("lines", dropped)) + record
		}
		if vital {
			// The app may have left half a line, and a pipe cannot be asked. This ends it. A bare newline
			// would too, but would break those who decode every line.
			return aside(zap.InfoLevel, "reporting") + record
		}
		return record
	})
	return nil
}

func (c *core) encode(entry zapcore.Entry, fields ...zap.Field) string {
	// Neither encoder fails: each writes a field's error in its place.
	line, _ := c.encoder.EncodeEntry(entry, fields)
	defer line.Free()
	return printable.Line(strings.TrimSuffix(line.String(), "\n")) + "\n"
}

func (c *core) Sync() error {
	c.queue.flush(syncTimeout)
	return nil
}
