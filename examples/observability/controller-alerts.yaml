# Alert rules for shutdownproxy's controller, whose metrics outlive the pods.
# Every replica gives the same counts for a workload, hence max and not sum.
groups:
  - name: shutdownproxy-controller
    rules:
      - alert: ShutdownproxyShutdownLostTraffic
        expr: >-
          max by (workload_namespace, workload)
          (increase(shutdownproxy_workload_requests_cut_total[15m]) + increase(shutdownproxy_workload_streams_cut_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A shutdown of {{ $labels.workload }} in {{ $labels.workload_namespace }} cut requests or streams"
          description: kubectl get drainreports has the count and the advice.

      - alert: ShutdownproxyShutdownNotClean
        expr: max by (workload_namespace, workload, outcome) (increase(shutdownproxy_workload_shutdowns_total{outcome!~"clean|unknown|cut"}[15m])) > 0
        labels:
          severity: info
        annotations:
          summary: "A shutdown of {{ $labels.workload }} in {{ $labels.workload_namespace }} ended as {{ $labels.outcome }}"
          description: The workload's Events name the pod.

      - alert: ShutdownproxyPodsNotWired
        expr: >-
          sum(increase(shutdownproxy_controller_admissions_total{result=~"refused|failed"}[15m]))
          + sum(increase(shutdownproxy_controller_missed_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Pods that should have shutdownproxy run without it
          description: kubectl get events -A --field-selector reason=NotWired says which, and why.

      - alert: ShutdownproxyControllerDown
        expr: absent(shutdownproxy_controller_admissions_total)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No replica of shutdownproxy's controller can be scraped
          description: If it is down, new pods start without shutdownproxy, and deleted pods' reports are lost.
