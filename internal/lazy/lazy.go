// Package lazy puts off work that would otherwise be done at every start. Most of the program is never used in a pod,
// but each pod would hold all of its patterns in memory.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern at its first use.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
