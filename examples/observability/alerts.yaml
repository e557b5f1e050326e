# Alert rules for shutdownproxy. They expect the target labels namespace and pod.
# A pod's last seconds are usually not scraped, so also alert on the shutdown reports in your logs.
groups:
  - name: shutdownproxy
    rules:
      - alert: ShutdownproxyRequestsCut
        expr: increase(shutdownproxy_requests_total{result="cut"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} broke off requests"
          description: The app closed or refused their connections, or a shutdown ran out of time. Read the app's log and any shutdown report.

      - alert: ShutdownproxyHookRefused
        expr: increase(shutdownproxy_hooks_total{result="refused"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} refused a preStop hook"
          description: If the kubelet called it, the app was stopped without a drain. Run shutdownproxy check on the manifest. The log names the caller.

      - alert: ShutdownproxyAppOverran
        expr: increase(shutdownproxy_shutdowns_total{outcome=~"stalled|deadline"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A shutdown of {{ $labels.namespace }}/{{ $labels.pod }} ended as {{ $labels.outcome }}"
          description: The app deadlocked, or outlived its deadline. The shutdown report has the evidence and advice.

      # One restart of an app fails a few dials; five minutes of them is an outage.
      - alert: ShutdownproxyAppUnreachable
        expr: increase(shutdownproxy_problems_total{problem="dial_failed"}[2m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot connect to its app"
          description: Clients get 502. Check that the app runs and listens on --upstream.

      - alert: ShutdownproxyAtLimit
        expr: increase(shutdownproxy_problems_total{problem=~"connection_limit|buffer_limit"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} reached its {{ $labels.problem }}"
          description: Clients were kept waiting or turned away. Add replicas, raise the limit on open files, or look for a client that holds connections open.

      - alert: ShutdownproxyPanic
        expr: increase(shutdownproxy_problems_total{problem="panic"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The relay of {{ $labels.namespace }}/{{ $labels.pod }} dropped a connection after a panic"
          description: This is a bug in shutdownproxy. Report it with the stack from the log.

      # These two find a mistake before a shutdown does.
      - alert: ShutdownproxyBypassed
        expr: shutdownproxy_connections_accepted_total == 0 and ignoring (phase) shutdownproxy_phase{phase="serving"} == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has relayed no connection in an hour"
          description: If the pod has traffic, its Service sends it straight to the app, and nothing is drained. Check the targetPort.

      - alert: ShutdownproxyGraceAssumed
        expr: count by (namespace) (shutdownproxy_grace_assumed == 1)
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Pods without --grace in {{ $labels.namespace }}: {{ $value }}"
          description: Their drains are planned for an assumed grace period. Set --grace to the pod's terminationGracePeriodSeconds.
