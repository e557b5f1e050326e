package testproc

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Member is a process of a session.
type Member struct {
	PID, Parent int
	Name        string
	Zombie      bool
}

// Members lists the process and its descendants, except any that have started a session of their own. It needs Linux's /proc.
func (s *Session) Members() (members []Member) {
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		if open < 0 || end < open {
			continue
		}
		m := Member{Name: string(stat[open+1 : end])}
		var state string
		var group, session int
		_, err := fmt.Sscan(string(stat[:open])+string(stat[end+1:]), &m.PID, &state, &m.Parent, &group, &session)
		if m.Zombie = state == "Z"; err == nil && session == s.PID() {
			members = append(members, m)
		}
	}
	return members
}

// killMembers repeats, since a master process may replace its workers as they are killed.
func (s *Session) killMembers() (found []Member) {
	for seen := map[int]bool{}; ; time.Sleep(time.Millisecond) {
		alive := false
		for _, m := range s.Members() {
			if m.Zombie {
				continue
			}
			alive = true
			_ = syscall.Kill(m.PID, syscall.SIGKILL)
			if !seen[m.PID] {
				seen[m.PID], found = true, append(found, m)
			}
		}
		if !alive {
			return found
		}
	}
}
