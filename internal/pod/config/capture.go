package config

import (
	"fmt"
	"slices"

	"github.com/shutdownproxy/shutdownproxy/proxy/layout"
)

func (p *Plan) checkCapture() {
	if len(p.Capture) == 0 {
		return
	}
	if err := layout.Validate(p.Capture); err != nil {
		p.refuse(fmt.Errorf("--capture: %w", err), "capture")
	}
	const notMoved, sameAddress = "leaves the app on its own port", "shows the app its clients' own addresses"
	for _, other := range []struct {
		given        bool
		flag, reason string
	}{
		{p.Listen != nil, "listen", notMoved},
		{p.Upstream != nil, "upstream", notMoved},
		{len(p.Routes) > 0, "route", notMoved},
		{p.EnvoyAdmin != "", "envoy-admin", "relays the traffic itself"},
		{p.ForwardedFor, "forwarded-for", sameAddress},
		{p.ProxyProtocol, "proxy-protocol", sameAddress},
	} {
		if other.given {
			p.refuse(fmt.Errorf("--capture %s; remove --%s", other.reason, other.flag), "capture", other.flag)
		}
	}
	if layout.Takes(p.Admin.Port, len(p.Capture)) || slices.Contains(p.Capture, p.Admin.Port) {
		p.refuse(fmt.Errorf("--admin %v is a port that --capture uses; move --admin", p.Admin), "admin", "capture")
	}
	for _, watched := range p.Watch {
		if slices.Contains(p.Capture, watched) {
			p.refuse(fmt.Errorf("--watch %d is captured too, and so watched already; remove it from one of them", watched), "watch", "capture")
		} else if layout.Takes(watched, len(p.Capture)) {
			p.refuse(fmt.Errorf("--watch %d is a port that --capture takes for the relay; watch all of the pod's ports, or move this one", watched), "watch", "capture")
		}
	}
}
