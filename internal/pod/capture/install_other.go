//go:build !linux

package capture

import (
	"errors"
	"os"
)

var errNotLinux = errors.New("capture needs Linux; use --watch, or relay a moved port with --listen and --upstream")

// Install fails, because only Linux has nftables.
func Install(*os.File, []int) (Result, error) { return Result{}, errNotLinux }

// Remove fails, because only Linux has nftables.
func Remove(*os.File) (bool, error) { return false, errNotLinux }
