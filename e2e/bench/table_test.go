//go:build linux

package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRatiosAreTakenWithinEachRoundAfterTheDirectFigure(t *testing.T) {
	var results table
	for contender, rounds := range map[string][]float64{"ours": {15, 140, 19}, haproxy: {20, 200, 20}, direct: {10, 100, 10}} {
		for _, value := range rounds {
			results.add(contender, []figure{{row: "Added", value: value, overDirect: true}})
		}
	}
	var text strings.Builder
	results.print(&text, []contender{{name: "ours", binary: "ours"}, {name: haproxy}, {name: direct}})
	assert.Contains(t, text.String(), "| Added | 9.0 | 10.0 | (10.0 in all) | 0.50 (0.40–0.90) |")
}

func TestTwoBuildsOfOneNameAreComparedWithEachOther(t *testing.T) {
	var results table
	field := contenders([]string{"new/shutdownproxy", "old/shutdownproxy"}, regexp.MustCompile("none"))
	for i, c := range field {
		results.add(c.name, []figure{{row: "CPU", value: float64(i + 1)}})
	}
	var text strings.Builder
	results.print(&text, field)
	assert.Contains(t, text.String(), "| new/shutdownproxy ÷ old/shutdownproxy | new/shutdownproxy ÷ HAProxy |")
	assert.Contains(t, text.String(), "| CPU | 1.00 | 2.0 | 3.0 | 4.0 | 0.50 (0.50–0.50) | 0.33 (0.33–0.33) |")
}
