package agent

import (
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/shutdownproxy/shutdownproxy/drain"
	"github.com/shutdownproxy/shutdownproxy/internal/printable"
)

const (
	// The kubelet reads this much from the end of the file. Of that it keeps the start: 1 KiB, in a pod of twelve containers.
	messageLimit = 4096
	// A report's first two lines need up to 850 bytes of that kibibyte.
	roomBeforeReport = 160
)

// terminationLog is the file that becomes the container's termination message.
type terminationLog struct {
	path string
	mu   sync.Mutex
}

// write works in place, as the file is a mount, and keeps the app's own message: first, where that cannot cost the report its start.
func (t *terminationLog) write(report string) error {
	// kubectl describe prints the message as it is.
	report = printable.Lines(report)
	t.mu.Lock()
	defer t.mu.Unlock()
	file, err := os.OpenFile(t.path, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || isOwnOutput(info) {
		// Such as /dev/stdout, which may hold half a line.
		_, err = file.WriteString("\n" + report)
		return err
	}
	report = report[:min(len(report), messageLimit)]
	earlier := withoutLinesForPrograms(tail(t.path, info.Size()))
	if int(info.Size())+len(report) >= messageLimit {
		// Nothing is removed. The report starts where the kubelet does, and the end of the rest is repeated behind it.
		rest := strings.Repeat("\n", messageLimit) + earlier
		_, err = file.WriteString("\n" + report + rest[len(rest)-(messageLimit-len(report)):])
		return err
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	if earlier != "" && len(earlier) < roomBeforeReport {
		report, earlier = strings.TrimSuffix(earlier, "\n")+"\n"+report, ""
	}
	_, err = file.WriteString(report + earlier)
	return err
}

// withoutLinesForPrograms leaves the words of earlier reports, since a message has one such line.
func withoutLinesForPrograms(text string) string {
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool {
		return strings.HasPrefix(line, drain.LinePrefix)
	}), "")
}

func isOwnOutput(info os.FileInfo) bool {
	stdout, _ := os.Stdout.Stat()
	stderr, _ := os.Stderr.Stat()
	return os.SameFile(info, stdout) || os.SameFile(info, stderr)
}

// tail is all of a file that the kubelet would have read.
func tail(path string, size int64) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.NewSectionReader(file, max(0, size-messageLimit), messageLimit))
	return string(text)
}
