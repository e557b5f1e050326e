// Package lazy puts off work that would otherwise be done at every start. A pod uses few of the program's
// patterns, and would otherwise hold them all in memory.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern at its first use.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
