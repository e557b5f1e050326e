package testport_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shutdownproxy/shutdownproxy/internal/testport"
)

func TestAnAddressIsFreeAndNeverGivenTwice(t *testing.T) {
	// Without the lock, 500 draws would all but surely repeat one.
	seen := map[string]bool{}
	for range 500 {
		address := testport.Address(t)
		require.False(t, seen[address], address)
		seen[address] = true
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		listener.Close()
	}
}
