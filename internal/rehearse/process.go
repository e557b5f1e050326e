package rehearse

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/shutdownproxy/shutdownproxy/internal/pod/watch/sockdiag"
)

// process is a command under a keeper.
type process struct {
	keeper           *exec.Cmd
	lifeline, output *os.File
	// endedAt and the exit code may be read once ended is closed.
	ended   chan struct{}
	endedAt time.Time
}

func startProcess(leftovers string, command, environment []string) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// Unlike a pipe, a file stays open for whatever the command leaves running.
	output, err := os.CreateTemp("", "rehearse")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder that can be written", err)
	}
	_ = os.Remove(output.Name())
	far, lifeline, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	defer far.Close()
	p := &process{keeper: exec.Command(self, slices.Concat([]string{KeeperCommand, leftovers}, command)...), lifeline: lifeline, output: output, ended: make(chan struct{})}
	p.keeper.Env, p.keeper.Stdout, p.keeper.Stderr, p.keeper.ExtraFiles = environment, output, output, []*os.File{far}
	// In a session of its own, the user's Ctrl-C does not reach it.
	p.keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := p.keeper.Start(); err != nil {
		return nil, errors.Join(err, output.Close(), lifeline.Close())
	}
	go func() {
		_ = p.keeper.Wait()
		p.endedAt = time.Now()
		close(p.ended)
	}()
	return p, nil
}

// signal does nothing to a process that has ended.
func (p *process) signal(sig syscall.Signal) { _, _ = p.lifeline.Write([]byte{byte(sig)}) }

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) exitCode() int { return p.keeper.ProcessState.ExitCode() }

// close returns once the command and its descendants have gone.
func (p *process) close() {
	p.lifeline.Close()
	<-p.ended
	p.output.Close()
}

// lastLines returns the end of the output, quoted.
func (p *process) lastLines(count int, quote func(string) string) []string {
	const window, longestLine = 64 << 10, 300
	info, err := p.output.Stat()
	if err != nil {
		return nil
	}
	text := make([]byte, min(info.Size(), window))
	n, _ := p.output.ReadAt(text, info.Size()-int64(len(text)))
	lines := strings.FieldsFunc(quote(string(text[:n])), func(r rune) bool { return r == '\n' })
	// The window may begin in the middle of a secret.
	if info.Size() > window && len(lines) > 0 {
		lines = lines[1:]
	}
	lines = lines[max(0, len(lines)-count):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.*s", longestLine, line)
	}
	return lines
}

// withOutput adds the end of the process's output to an error about it.
func (p *process) withOutput(err error, quote func(string) string) error {
	lines := p.lastLines(15, quote)
	if len(lines) == 0 {
		return fmt.Errorf("%w\nIt printed nothing", err)
	}
	return fmt.Errorf("%w\nThe end of its output:\n| %s", err, strings.Join(lines, "\n| "))
}

// listening lists the TCP addresses on which the keeper's session listens. Where the kernel does not say, there are none.
func (p *process) listening() (addresses []netip.AddrPort) {
	table, err := sockdiag.Open()
	if err != nil {
		return nil
	}
	defer table.Close()
	var files []string
	all, _ := procfs.AllProcs()
	for _, each := range all {
		if stat, err := each.Stat(); err == nil && stat.Session == p.keeper.Process.Pid {
			targets, _ := each.FileDescriptorTargets()
			files = append(files, targets...)
		}
	}
	_ = table.Listeners(func(socket *sockdiag.Socket) {
		if slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			addresses = append(addresses, socket.Local)
		}
	})
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses)
}
