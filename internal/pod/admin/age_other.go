//go:build !linux

package admin

import "time"

func age(uintptr) time.Duration { return 0 }
